"""The names of what a script's trial records among its details."""

COMMAND = "command"
"""The words that repeat a complete run by hand, if any can."""

PINNED_SEED = "pinned_seed"
"""The line that gives every run the same seed, so that one replicate stands for them all."""
