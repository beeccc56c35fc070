"""Keeps the helper processes alive, and gives each sweep its driver and its share."""
