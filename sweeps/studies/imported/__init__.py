"""A finished sweep that is made of runs which another tool recorded."""
