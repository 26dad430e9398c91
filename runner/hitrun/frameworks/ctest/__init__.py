"""CTest as a source of cases. Its properties become declarations that any source could make."""
