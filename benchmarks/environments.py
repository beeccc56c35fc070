"""What a cached environment adds to the wait for an uploaded script's first epoch."""

from benchmarks import sides
from benchmarks.results import Options, Row, spread
from tests.support.projects import needing, project
from tests.support.stack import Stack


def cached(options: Options) -> list[Row]:
    """The package is tiny, so that importing it does not count as the environment's cost."""
    settings = {"token": "for-the-benchmark", "allow_code": "true", "cpus": options.cores}
    with sides.scratch() as folder:
        specs = needing(folder / "own", 0.5), project(folder / "plain", "print('loss=0.5')")
        with Stack(folder / "home", cache_dir=folder / "cache", gpus=0, **settings) as stack:
            built = sides.warm(stack, specs[0]).first_epoch
            pairs = [
                [sides.warm(stack, spec).first_epoch for spec in specs]
                for _ in range(options.rounds)
            ]
    own, plain = ([pair[side] for pair in pairs] for side in (0, 1))
    added = [with_it - without for with_it, without in pairs]
    return [
        Row("Upload to first epoch, when the environment is built first", spread([built], " s")),
        Row("When it is cached, against having none", spread(own, " s"), spread(plain, " s")),
        Row("What the cached environment adds", spread(added, " s"), target="under 2 s"),
    ]
