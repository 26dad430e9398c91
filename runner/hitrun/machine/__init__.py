"""The machine that a command works on, real or simulated: its devices, their leases, and the environment."""
