"""The history file: what became of each case in each run, and no output."""
