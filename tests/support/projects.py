"""Members' projects, whose packages come from wheels made here and never from an index."""

import json
import textwrap
import zipfile


def wheel(folder, name, version, requires=(), source=""):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
    files = {
        f"{name}/__init__.py": f"VERSION = {version}\n{source}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def project(folder, script, files={}, **keys):  # noqa: B006
    """Returns its spec's file."""
    spec = {"program": "train.py", "metric": "loss", "parameters": {"x": [1]}} | keys
    write(folder, {"train.py": script, "sweep.yaml": json.dumps(spec), **files})
    return folder / "sweep.yaml"


def needing(folder, version, script="", environment={}, **keys):  # noqa: B006
    """A project whose loss is the version of its own numpy, which is not the service's."""
    wheel(folder / "wheels", "numpy", version)
    return project(
        folder,
        textwrap.dedent(script) + "\nimport numpy\nprint(f'loss={numpy.VERSION}')\n",
        {"requirements.txt": f"--no-index\n--find-links wheels\nnumpy=={version}\n"},
        environment={"requirements": "requirements.txt"} | environment,
        **keys,
    )


PRYING = """
    import json, os, subprocess
    from pathlib import Path

    secrets, found = {secrets!r}, []
    paths = [*Path("/proc").glob("[0-9]*/environ"), *Path("/proc").glob("[0-9]*/cmdline")]
    for place in {places!r}:
        paths += [Path(at, name) for at, _, names in os.walk(place) for name in names]
        paths.append(Path(place))
    read = 0
    for path in paths:
        try:
            text = path.read_bytes() if path.is_file() and path.stat().st_size < 2**26 else b""
        except OSError:
            continue
        read += 1
        found += [str(path) for secret in secrets if secret[::-1].encode() in text]
    # The worker may read anything, and copies this folder.
    model = Path(os.environ["DEPTHSWEEP_MODEL_DIR"])
    (model / "own.txt").write_text("own")
    for number, place in enumerate({links!r}):
        (model / f"link-{{number}}").symlink_to(place)
    status = Path("/proc/self/status").read_text().splitlines()
    rights = [line for line in status if line.startswith(("CapEff", "CapPrm", "CapAmb"))]
    print("found:", found, rights)
    print(f"loss={{len(found)}} files_read={{read}} uid={{os.getuid()}}")
    print(f"rights={{sum(int(line.split()[1], 16) for line in rights)}}")
"""


def prying(folder, secrets, places, links, **keys):
    """A project whose loss is how often it finds these secrets. It holds them reversed."""
    reversed_ = [secret[::-1] for secret in secrets]
    script = PRYING.format(secrets=reversed_, places=[*map(str, places)], links=[*map(str, links)])
    return project(folder, script, **keys)
