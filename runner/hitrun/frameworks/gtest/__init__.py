"""GoogleTest."""
