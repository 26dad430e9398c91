"""A made-up NVIDIA node: stand-ins for NVML's library and for the probe."""
