"""Running one sweep: what to start and stop, and the life of a trial. Knows nothing of Ray."""
