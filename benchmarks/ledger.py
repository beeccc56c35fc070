"""How long list and status calls take on a large ledger, against one a tenth of its size.

    python -m benchmarks.ledger [--sweeps 1000] [--clients 20] [--calls 100]

Each sweep has 100 trials, copied from one real sweep. Each client has a connection of its own, and
makes its next call as soon as it has read an answer to its last byte. Calls go to random sweeps and
pages. The clients share this machine with the service, so they are one thread of plain sockets that
checks each status and parses no JSON.
"""

import argparse
import asyncio
import random
import re
import statistics
import tempfile
import time
from functools import partial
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
SWEEPS_PER_PAGE = 20
CALLS = {
    "list sweeps": "/sweeps",
    "list sweeps by state": "/sweeps?state=finished",
    "list sweeps, any page": "/sweeps?cursor={cursor}",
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
        rows = [trial | {"number": number} for number in range(TRIALS)]
        counts = sweep["counts"] | {"complete": TRIALS}
        sweep |= {"position": None, "idempotency_key": None, "needs_cleanup": False}
        sweep |= {"counts": counts, "planned": TRIALS, "searched": TRIALS}
        for id in ids:
            connection.execute(schema.sweeps.insert(), sweep | {"id": id})
            connection.execute(schema.trials.insert(), [row | {"sweep_id": id} for row in rows])
    return ids


async def client(port: int, paths: list[str]) -> list[float]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
    times = []
    for path in paths:
        began = time.perf_counter()
        writer.write(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        times.append(time.perf_counter() - began)
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{path}: {head + body!r}")
    writer.close()
    return times


async def percentile_95(port: int, path: str, ids: list[str], clients: int, calls: int) -> float:
    draw = random.Random(calls)

    def any_path() -> str:
        # A cursor is a sweep's place in the ledger. These leave a full page before them.
        cursor = draw.randint(min(SWEEPS_PER_PAGE, len(ids)), len(ids)) + 1
        return path.format(id=draw.choice(ids), cursor=cursor)

    work = [client(port, [any_path() for _ in range(calls)]) for _ in range(clients)]
    times = [seconds for some in await asyncio.gather(*work) for seconds in some]
    return 1000 * statistics.quantiles(times, n=20)[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--calls", type=int, default=100, help="by each client, of each kind")
    given = parser.parse_args()
    sizes = given.sweeps // 10, given.sweeps
    found: dict[str, list[float]] = {name: [] for name in CALLS}
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder) / "home") as stack:
        source = stack.mirrored(stack.run(SEED_SWEEP).id).id
        db, ids = Database(f"sqlite:///{stack.home / 'ledger.db'}"), []
        for size in sizes:
            ids += copy_sweep(db, source, size - len(ids))
            for name, path in CALLS.items():
                measure = partial(percentile_95, stack.port, path, ids, given.clients)
                asyncio.run(measure(2))  # Each route prepares itself at its first call.
                found[name].append(asyncio.run(measure(given.calls)))
    columns = " | ".join(f"{size:,} sweeps" for size in sizes)
    print(f"| 95th percentile, {given.clients} clients | {columns} | Ratio |")
    print("| --- | --- | --- | --- |")
    for name, (small, large) in found.items():
        print(f"| {name} | {small:.0f} ms | {large:.0f} ms | {large / small:.2f} |")


if __name__ == "__main__":
    main()
