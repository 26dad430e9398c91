"""Ids, options, results and events."""
