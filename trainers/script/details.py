"""The names of what a script's trial records among its details."""

COMMAND = "command"
"""The words that repeat a complete run by hand, if any can."""

COMMIT = "commit"
"""The git revision whose code it ran, if that was not the sweep's own."""

PINNED_SEED = "pinned_seed"
"""The line that gives every run the same seed, so that one replicate stands for them all."""
