"""The folder of each run: it looks like the project, and what the run writes is its own."""
