"""The largest specs that are accepted. Each limit is checked before the work that it bounds."""

MAX_SPEC_BYTES = 128 * 1024
MAX_DEPTH = 32
"""How deeply lists and mappings may be nested."""
MAX_NODES = 5_000
"""How many keys and values a spec may have, with aliases expanded."""
MAX_PARAMETERS = 200
MAX_RULES = 100
"""How many entries each of `exclude`, `require` and `try_first` may have."""
MAX_TRIALS = 10_000
MAX_COMBINATIONS = 20_000
"""The most combinations that are listed, counting excluded ones. A larger space is sampled."""
MAX_SEEDS = 100
MAX_REPEATS = 100
"""How many searches each value of `versus` may have."""
MAX_SAMPLES = 1_000
"""How many example trials a plan may show."""
MAX_MISTAKES = 100
"""How many mistakes one refusal lists."""
MAX_PROCESSES = 256
MAX_FORMULA_LENGTH = 300
MAX_FORMULA_TERMS = 300
"""How many terms all formulas may have together. A grid evaluates them at every point."""
MAX_EARLIER_TRIALS = 400
"""How many rows of a `warm_start` table are kept. No method looks at more."""
MAX_TABLE_RUNS = 120_000
"""How many runs `import` or `warm_start` reads from one source."""
MAX_TABLE_CELLS = 12_000_000
MAX_TABLE_BYTES = 128 * 2**20
"""Of a file of runs, and of the request that sends them to a service."""
MAX_IMPORTED_VALUES = 2_000_000
"""How many values of parameters and metrics an imported sweep keeps, over all its runs."""
