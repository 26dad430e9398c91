# This file marks the suite's root, and holds what all its specs share.

# On a machine with no GPU driver, and never in CI, run on this simulated one.
fallback_sim: mi300x:2

defaults:
  timeout: 1m
