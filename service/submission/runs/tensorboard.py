"""Reads a folder of TensorBoard's runs: their hyperparameters, and their scalars' last values."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from tensorboardX.proto import api_pb2, event_pb2, plugin_hparams_pb2, types_pb2

from depthsweep.service.submission.runs import column_names
from depthsweep.sweeps.analysis.parameters import flatten
from depthsweep.sweeps.spec.run_table import RunTable, check_size, structure_in
from depthsweep.trainers.error_text import first_line

_SETTINGS_FILES = (
    *("hparams.yaml", "hparams.json", "params.json", "params.yaml"),
    *("config.yaml", "config.json", "args.yaml", "args.json", ".hydra/config.yaml"),
)
_SPLITS = {"train", "validation", "val", "valid", "eval", "test"}
"""Keras writes one run into a folder for each of these."""
_FLOATS = {types_pb2.DT_FLOAT: np.float32, types_pb2.DT_DOUBLE: np.float64}


@dataclass
class _Run:
    params: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, str] = field(default_factory=dict)
    last_step: int = 0
    state: str | None = None
    """Only some writers record how a run ended."""


def read_runs(root: Path) -> RunTable:
    files = defaultdict(list)
    for path in sorted(root.rglob("*tfevents*")):
        if path.is_file():
            files[path.parent].append(path)
    check_size(len(files) // 3)  # A run has up to three folders.
    parts = {folder: _read_events(paths) for folder, paths in files.items()}
    runs = _joined(parts, root)
    for folder, run in runs.items():
        run.params = run.params or _settings_beside(folder, root)
    if runs and not any(run.params for run in runs.values()):
        raise ValueError(
            "has no hyperparameters, neither in its event files nor in a file such as "
            "hparams.yaml or config.json beside them"
        )
    _mark_short_runs(list(runs.values()))
    return RunTable.of(
        {
            "run_id": str(folder.relative_to(root)),
            "state": run.state or "finished",
            "params": run.params,
            "metrics": run.metrics,
        }
        for folder, run in runs.items()
    )


def _joined(parts: dict[Path, _Run], root: Path) -> dict[Path, _Run]:
    """PyTorch's `add_hparams`, too, writes into a folder of its own within the run's."""
    with_params = Counter(folder.parent for folder, part in parts.items() if part.params)
    runs: dict[Path, _Run] = {}
    for folder, part in sorted(parts.items()):
        outer = parts.get(folder.parent)
        if folder.name in _SPLITS and folder != root:
            metrics = {f"{folder.name}/{tag}": value for tag, value in part.metrics.items()}
        elif part.params and outer and not outer.params and with_params[folder.parent] == 1:
            metrics = part.metrics
            if metrics and part.state is None:  # Results are added once the training has ended.
                part.state = "finished"
        else:
            runs[folder] = part
            continue
        run = runs.setdefault(folder.parent, _Run())
        run.params |= part.params
        run.metrics |= metrics
        run.last_step, run.state = max(run.last_step, part.last_step), part.state or run.state
    return {folder: run for folder, run in runs.items() if run.params or run.metrics}


def _read_events(paths: list[Path]) -> _Run:
    run = _Run()
    for path in paths:
        is_cut_short = False
        for event in _events(path):
            if event is None:
                is_cut_short = True
                break
            for value in event.summary.value:
                _take(run, value, event.step)
    if is_cut_short:
        run.state = "crashed"
    return run


def _events(path: Path) -> Iterator[Any]:
    """Ends with None if the file is cut short or damaged.

    A record is its length in 8 bytes, a checksum in 4, the event, and another checksum.
    """
    left = path.stat().st_size
    with path.open("rb") as file:
        while left:
            length = struct.unpack("<Q4x", file.read(12))[0] if left >= 12 else left
            if (left := left - length - 16) < 0:
                yield None
                return
            try:
                yield event_pb2.Event.FromString(file.read(length + 4)[:-4])
            except DecodeError:
                yield None
                return


def _take(run: _Run, value: Any, step: int) -> None:
    tensor = value.tensor
    if value.metadata.plugin_data.plugin_name == "hparams":
        data = plugin_hparams_pb2.HParamsPluginData.FromString(value.metadata.plugin_data.content)
        for name, held in sorted(data.session_start_info.hparams.items()):
            if kind := held.WhichOneof("kind"):
                run.params[name] = getattr(held, kind)
        if data.session_end_info.status == api_pb2.STATUS_FAILURE:
            run.state = "crashed"
    elif value.HasField("simple_value"):
        run.metrics[value.tag] = str(np.float32(value.simple_value))
        run.last_step = max(run.last_step, step)
    elif (kind := _FLOATS.get(tensor.dtype)) and not tensor.tensor_shape.dim:
        listed = [*tensor.float_val, *tensor.double_val]
        for number in (
            np.array(listed, kind) if listed else np.frombuffer(tensor.tensor_content, kind)
        ):
            run.metrics[value.tag], run.last_step = str(number), max(run.last_step, step)
    elif tensor.string_val:
        run.params |= _settings_in(value.tag, tensor.string_val[0].decode(errors="replace"))


def _settings_in(tag: str, text: str) -> dict[str, Any]:
    """CleanRL writes its settings as a Markdown table, and transformers as JSON."""
    if tag == "hyperparameters/text_summary":
        rows = (line.strip().strip("|").split("|", 1) for line in text.splitlines()[2:])
        return {row[0].strip(): row[1].strip() for row in rows if len(row) == 2}
    settings = structure_in(text) if tag == "args/text_summary" else None
    return settings if isinstance(settings, dict) else {}


def _settings_beside(folder: Path, root: Path) -> dict[str, Any]:
    """In the run's folder, or in the nearest one above it that has any."""
    for place in [folder, *folder.parents][: len(folder.relative_to(root).parts) + 1]:
        for path in filter(Path.is_file, (place / name for name in _SETTINGS_FILES)):
            text = path.read_text(errors="replace")
            try:  # This loader builds no objects, whatever tags the file has.
                found = (
                    structure_in(text) if path.suffix == ".json" else YAML(typ="base").load(text)
                )
            except YAMLError as error:
                name = path.relative_to(root)
                raise ValueError(f"has {name}, which is no YAML: {first_line(error)}") from None
            if found and isinstance(found, dict):
                return found
    return {}


def _mark_short_runs(runs: list[_Run]) -> None:
    """Where most runs of one length end at the very same step, one that ends before has crashed."""
    alike = defaultdict(list)
    for run in (run for run in runs if run.state != "crashed"):
        lengths = [
            (name, str(value))
            for name, value in sorted(flatten(run.params).items())
            if column_names.sets_length(name)
        ]
        alike[tuple(lengths)].append(run)
    for group in alike.values():
        usual, count = Counter(run.last_step for run in group).most_common(1)[0]
        for run in group if 2 * count > len(group) else ():
            if run.last_step < usual and run.state is None:
                run.state = "crashed"
