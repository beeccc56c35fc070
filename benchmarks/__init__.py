"""Our speed against fair baselines. `python -m benchmarks --help` lists the benchmarks."""
