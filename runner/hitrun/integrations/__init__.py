"""Running under CTest and on Slurm."""
