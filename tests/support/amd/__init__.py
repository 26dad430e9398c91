"""AMD's real runtime with no GPU, over a stand-in for the kernel driver. See docs/amd-runtime.md."""
