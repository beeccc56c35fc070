"""`seeds: auto`: the leaders race on more and more seeds."""
