"""A check follows one start of a script, and makes sure that what we record is what ran."""

from collections.abc import Mapping
from typing import Any

from depthsweep.trainers.script.reports import MetricReport


class RunCheck:
    """Any method but `details` may raise `Unsound`, or another `Failed`."""

    def hear_message(self, message: Mapping[str, Any]) -> None:
        """Each message on the script's channel."""

    def hear_report(self, report: MetricReport) -> None:
        """Each report, printed or logged, before it is recorded."""

    def conclude(self) -> None:
        """The script has ended well."""

    def details(self) -> dict[str, Any]:
        """Facts to record with the trial."""
        return {}
