"""Starting the process of one case or of several, through the same layers, and observing it."""
