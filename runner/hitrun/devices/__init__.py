"""Which devices there are, real or simulated."""
