# Save as .github/workflows/gpu-tests.yml. Needs a self-hosted runner with hitrun on its PATH.
name: GPU tests
on:
  push:
    branches: [main]
  pull_request:  # In a public repository, leave this out: it would run a fork's code on your GPU hosts.
permissions:
  contents: read
# Two runs at once would start from the same history, and one's results would be lost.
concurrency: gpu-tests-${{ github.ref }}

jobs:
  test:
    runs-on: [self-hosted, linux]  # Add the label of your GPU hosts.
    env:
      # A cache is never overwritten, so each run saves a new one, and restores the latest.
      HISTORY_KEY: hitrun-history-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5
      - id: restore
        uses: actions/cache/restore@v5
        with:
          path: hitrun-history.db
          key: ${{ env.HISTORY_KEY }}
          restore-keys: hitrun-history-
      # A runner that has lost its driver or a GPU fails here, instead of skipping tests.
      - run: hitrun specs/ --platform amd --min-devices 8 --history hitrun-history.db
      - if: always() && hashFiles('hitrun-history.db') != ''
        run: hitrun history hitrun-history.db --keep 200
      # Also after a red run. But if the checkout failed, the workspace may hold an older job's files.
      - if: always() && steps.restore.outcome == 'success'
        uses: actions/cache/save@v5
        with:
          path: hitrun-history.db
          key: ${{ env.HISTORY_KEY }}
      - if: always() && steps.restore.outcome == 'success'
        uses: actions/upload-artifact@v6
        with:
          name: hitrun-${{ github.run_attempt }}
          path: |
            hitrun-out/report.html
            hitrun-out/results.json
            hitrun-out/junit.xml
            hitrun-out/logs/
