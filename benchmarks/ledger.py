"""How long list and status calls take on a large ledger, against one a tenth of its size.

    python -m benchmarks.ledger [--sweeps 1000] [--clients 20] [--calls 100]

Each sweep has 100 trials, copied from one real sweep. The clients share this machine with the
service, and each makes its next call as soon as it has an answer.
"""

import argparse
import http.client
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sqlalchemy as sa

from depthsweep.sweeps.ledger import control, schema
from depthsweep.sweeps.ledger.database import Database
from tests.support.stack import Stack

SEED_SWEEP = {
    "dataset": "digits",
    "parameters": {"depth": [5, 6], "width": 2, "fc_units": 8, "epochs": 1},
    "seeds": 3,
    "keep_models": 0,
}
TRIALS = 100
CALLS = {
    "list sweeps": "/sweeps",
    "list sweeps by state": "/sweeps?state=finished",
    "a sweep's status": "/sweeps/{id}",
    "list a sweep's trials": "/sweeps/{id}/trials",
    "a trial's status": "/sweeps/{id}/trials/50",
}


def copy_sweep(db: Database, source: str, count: int) -> list[str]:
    """Copies that count as mirrored, so that the service has nothing to do but answer."""
    ids = [control.new_id() for _ in range(count)]
    with db.writing() as connection:
        query = sa.select(schema.sweeps).where(schema.sweeps.c.id == source)
        sweep = dict(connection.execute(query).mappings().one())
        trial = dict(connection.execute(sa.select(schema.trials)).mappings().first() or {})
        counts = sweep["counts"] | {"complete": TRIALS}
        sweep |= {"position": None, "idempotency_key": None, "untidy": False}
        sweep |= {"counts": counts, "planned": TRIALS, "searched": TRIALS}
        for id in ids:
            connection.execute(schema.sweeps.insert(), sweep | {"id": id})
            rows = [trial | {"sweep_id": id, "number": number} for number in range(TRIALS)]
            connection.execute(schema.trials.insert(), rows)
    return ids


def percentile_95(port: int, path: str, ids: list[str], clients: int, calls: int) -> float:
    def client(seed: int) -> list[float]:
        connection, draw, times = (
            http.client.HTTPConnection("127.0.0.1", port),
            random.Random(seed),
            [],
        )
        for _ in range(calls):
            began = time.perf_counter()
            connection.request("GET", path.format(id=draw.choice(ids)))
            answer = connection.getresponse()
            body = answer.read()
            times.append(time.perf_counter() - began)
            if answer.status != 200:
                raise RuntimeError(f"{path}: {answer.status} {body!r}")
        connection.close()
        return times

    with ThreadPoolExecutor(clients) as pool:
        times = [seconds for some in pool.map(client, range(clients)) for seconds in some]
    return 1000 * statistics.quantiles(times, n=20)[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--calls", type=int, default=50, help="by each client, of each kind")
    given = parser.parse_args()
    sizes = given.sweeps // 10, given.sweeps
    found: dict[str, list[float]] = {name: [] for name in CALLS}
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder) / "home") as stack:
        source = stack.mirrored(stack.run(SEED_SWEEP).id).id
        db, ids = Database(f"sqlite:///{stack.home / 'ledger.db'}"), []
        for size in sizes:
            ids += copy_sweep(db, source, size - len(ids))
            for name, path in CALLS.items():
                percentile_95(stack.port, path, ids, given.clients, 2)
                found[name].append(percentile_95(stack.port, path, ids, given.clients, given.calls))
    columns = " | ".join(f"{size:,} sweeps" for size in sizes)
    print(f"| 95th percentile, {given.clients} clients | {columns} | Ratio |")
    print("| --- | --- | --- | --- |")
    for name, (small, large) in found.items():
        print(f"| {name} | {small:.0f} ms | {large:.0f} ms | {large / small:.2f} |")


if __name__ == "__main__":
    main()
