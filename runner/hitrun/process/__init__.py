"""The only code that starts and ends processes."""
