"""Backing a home up while its sweeps run, and restoring it."""
