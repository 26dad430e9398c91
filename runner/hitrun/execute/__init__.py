"""One loop over a graph of builds, listings and attempts."""
