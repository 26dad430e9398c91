"""Scripts that run in a test's environment, and so import only from the standard library."""
