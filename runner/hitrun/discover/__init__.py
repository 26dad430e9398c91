"""Finding the cases inside a program, choosing one, and reading what became of it."""
