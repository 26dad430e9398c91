"""From YAML files to typed tests and targets."""
