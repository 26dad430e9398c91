"""What runs leave on disk: the journal, the output folder, and merged results."""
