"""Where checkpoints, models, logs and code are kept."""
