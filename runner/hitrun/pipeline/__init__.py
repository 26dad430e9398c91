"""The commands, step by step."""
