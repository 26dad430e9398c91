"""Scheduling a run's jobs, and keeping each case's attempts until it has its result."""
