"""A real S3-compatible server of the tests' own, on loopback: SeaweedFS."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.storage.files import Storage
from tests.support.stack import eventually, free_port

WEED = Path(sys.prefix, "programs", "bin", "weed")
KEY, SECRET = "tests", "s3-secret-4711"


@contextmanager
def s3_server(folder):
    """Yields the address of a folder in a new bucket, credentials included."""
    if not WEED.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs SeaweedFS: run `make test`")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": KEY, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    parts = ("master", "volume", "filer", "s3")
    options = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    options |= {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
        "s3.config": "users.json",
    }
    command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    url = f"s3://{KEY}:{SECRET}@bucket/depthsweep?scheme=http&region=us-east-1"
    url += f"&endpoint_override=127.0.0.1:{options['s3.port']}&allow_bucket_creation=true"
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def takes_a_file():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(StorageError):
            Storage(url, "probe").write("file", b"content")
            return True

    try:
        eventually(takes_a_file, "the S3 server")
        yield url
    finally:
        server.kill()
        server.wait()
