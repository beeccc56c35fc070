"""Runs that other tools recorded, read on the machine that has them."""
