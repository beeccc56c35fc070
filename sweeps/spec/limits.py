"""The largest specs that are accepted. Each limit is checked before the work that it bounds."""

MAX_SPEC_BYTES = 128 * 1024
MAX_DEPTH = 32
"""Levels of lists and mappings."""
MAX_NODES = 5_000
"""Keys and values, with aliases expanded."""
MAX_PARAMETERS = 200
MAX_RULES = 100
"""Entries of `exclude`, and of `try_first`."""
MAX_TRIALS = 10_000
MAX_COMBINATIONS = 20_000
"""A grid's points before duplicates and exclusions go. Larger spaces are sampled, not listed."""
MAX_SEEDS = 100
MAX_SAMPLES = 1_000
"""Sample draws in a plan."""
MAX_MISTAKES = 100
"""Mistakes in one refusal."""
MAX_PROCESSES = 256
MAX_FORMULA_LENGTH = 300
MAX_FORMULA_TERMS = 300
"""Names, numbers and operations in all formulas together, since a grid works out each point."""
MAX_EARLIER_TRIALS = 400
"""Rows of a table for `warm_start`. No method looks at more."""
