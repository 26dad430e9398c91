description: What `hitrun diagnose` runs. Copy this folder to change it, and give the copy's path.

defaults:
  timeout: 2m
  inherit_env: [HITRUN_SPOIL]
