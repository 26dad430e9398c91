"""Sources of cases and test frameworks: listing cases, choosing some, and reading what became of them."""
