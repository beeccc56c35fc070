"""A script's own Python and packages, which uv builds once on each node."""
