"""From targets to built files."""
