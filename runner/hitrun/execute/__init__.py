"""Runs cases on leased devices and judges them."""
