"""Which tests run, and as which cases."""
