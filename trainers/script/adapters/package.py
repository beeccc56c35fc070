"""Lets a script import depthsweep in an environment that does not have it."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from . import channel


def spec() -> ModuleSpec | None:
    """The worker's own, which needs only the standard library; in an older Python, `report`."""
    ours = Path(__file__).parents[3] / "__init__.py"
    if sys.hexversion >= 0x030B0000:
        return spec_from_file_location("depthsweep", ours)
    return ModuleSpec("depthsweep", _ReportOnly())  # type: ignore[arg-type]


class _ReportOnly:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        def report(metrics: Any = (), /, **more: Any) -> None:
            channel.send_values("depthsweep.report", dict(metrics, **more))

        module.report = report
