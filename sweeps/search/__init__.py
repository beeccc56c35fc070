"""Which trial to try next, which to stop, and which parameters mattered."""
