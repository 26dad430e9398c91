# This file marks the suite's root, and holds what all its specs share.

defaults:
  timeout: 1m
