"""The random draws of `method: auto`, which favour the middle of each range.

People lay a range around the values that they expect to work, and one parameter at its extreme
can spoil a trial. A uniform draw of 8 parameters has one in the outer tenths 83% of the time.
"""

import random
from collections.abc import Iterator, Mapping

from depthsweep.sweeps.search.evidence import Unit
from depthsweep.sweeps.spec.dimensions import Dimension

_TRIES = 20


def draws(dimensions: Mapping[str, Dimension], seed: int) -> Iterator[Unit]:
    """From Beta(2, 2), except where values have no order or the spec gives them a shape."""
    rng = random.Random(seed)
    for _ in range(_TRIES):
        yield {
            name: rng.betavariate(2, 2) if one.ordered and one.uniform else rng.random()
            for name, one in sorted(dimensions.items())
        }
