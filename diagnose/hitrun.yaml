description: What `hitrun diagnose` runs. Specs that you give it run beside these.

defaults:
  timeout: 2m
  inherit_env: [HITRUN_SPOIL]
