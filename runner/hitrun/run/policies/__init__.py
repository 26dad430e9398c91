"""Policies look at a case's attempts and ask for more jobs. None of them gives a case its status."""
