"""How often the model of a search is right, on known problems: python -m benchmarks.search_model

Each search runs 80 trials. The first 40 are concluded from, and the rest show what more would gain.
"""

import itertools
import sys
import time
from collections import defaultdict

import numpy as np

from depthsweep.sweeps.analysis.levelling import headroom
from tests.sweeps.analysis.known_searches import NOISES, PROBLEMS, judge, search, spec_for, sweep_of

TRIALS = 40
FIRST_SEED = 1000
METHODS = {
    "auto": {"run_cap": 2 * TRIALS},
    "random with halving": {
        "method": "random",
        "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3},
    },
}


def main(rounds: int) -> None:
    figures: dict[str, list[float]] = defaultdict(list)
    cases = itertools.product(range(rounds), PROBLEMS.items(), NOISES, METHODS.items())
    for seed, (_, (name, problem), noise, (method, keys)) in enumerate(cases, FIRST_SEED):
        whole, trials, epochs = search(problem, noise, seed, **keys)
        spec = spec_for(problem.parameters, seed, **keys | {"run_cap": TRIALS})
        sweep, started = sweep_of(spec, first := trials[:TRIALS]), time.process_time()
        judged = judge(problem, sweep, first, epochs)
        figures["CPU seconds"].append(time.process_time() - started)
        if name in ("nothing", "only the start"):
            figures[f"speaks though no parameter matters, {method}"].append(judged.speaks)
            continue
        figures[f"speaks, {method}"].append(judged.speaks)
        if judged.speaks:
            for part in (method, name, f"noise {noise}"):
                figures[f"bands cover, {part}"].append(judged.coverage)
            figures[f"any false claim, {method}"].append(judged.has_false_claim)
            figures[f"largest parameter first, {method}"].append(judged.names_the_largest)
        if found := headroom(sweep, first):
            gain = problem.final(sweep.best.params) - problem.final(whole.best.params)
            state = "levelled off" if found.has_levelled_off else "not levelled off"
            figures[f"gain within its bound, {state}"].append(gain <= found.most_gain)
    for label, values in sorted(figures.items()):
        print(f"{label}: {np.mean(values):.3f} of {len(values)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2)
