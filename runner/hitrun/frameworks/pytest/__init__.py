"""pytest: its settings, its cases, and the plugin that runs them."""
