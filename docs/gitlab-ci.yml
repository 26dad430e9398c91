# Add to .gitlab-ci.yml. Needs a runner with hitrun on its PATH.
gpu-tests:
  tags: [amd-gpu]
  # Two jobs at once would start from the same history, and one's results would be lost.
  resource_group: gpu-tests-$CI_COMMIT_REF_SLUG
  script:
    # A runner that has lost its driver or a GPU fails here, instead of skipping tests.
    - hitrun specs/ --platform amd --min-devices 8 --history hitrun-history.db
  after_script:
    - hitrun history hitrun-history.db --keep 200
  cache:
    key: hitrun-history-$CI_COMMIT_REF_SLUG
    fallback_keys: [hitrun-history-$CI_DEFAULT_BRANCH]
    paths: [hitrun-history.db]
    when: always
  artifacts:
    when: always
    paths: [hitrun-out/report.html, hitrun-out/results.json, hitrun-out/logs/]
    reports:
      junit: hitrun-out/junit.xml
