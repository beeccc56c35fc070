"""A script's own Python and packages, which uv or conda builds once on each node."""
