description: What a HIP or CUDA runtime must do, on any number of devices.

fallback_sim: mi300x:4

defaults:
  timeout: 2m
