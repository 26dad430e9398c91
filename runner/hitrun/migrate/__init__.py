"""From HIT directives to specs."""
