"""What the trials that have ended show about the length of a script's runs."""

import re
from collections import defaultdict
from collections.abc import Iterable

from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.trainers.interface import Outlook, Params

_OF_LENGTH = re.compile("epoch|step|iter|round|episode|estimators|budget|patience|length", re.I)
_LEAST_TRIALS = 5


def _length_settings(params: Params) -> str:
    return repr(sorted((k, repr(v)) for k, v in params.items() if _OF_LENGTH.search(f"{k} {v}")))


class Lengths:
    """Trials are taken to be equally long if no parameter says otherwise, until two differ."""

    def __init__(self, trials: Iterable[Trial]) -> None:
        self._ended: dict[str, set[int]] = defaultdict(set)
        self._complete: dict[str, set[int]] = defaultdict(set)
        """The lengths of the complete trials."""
        for trial in trials:
            self.observe(trial)

    def observe(self, trial: Trial) -> None:
        settings = _length_settings(trial.params)
        if trial.state in (TrialState.COMPLETE, TrialState.PRUNED):
            self._ended[settings].add(trial.number)
        if trial.state is TrialState.COMPLETE:
            self._complete[settings].add(trial.epochs_done)

    def has_more(self, params: Params, report: Report) -> bool:
        """Whether a run that does not say so itself can be taken to have more epochs."""
        if report.outlook is not Outlook.UNKNOWN:
            return False
        lengths = self._complete[settings := _length_settings(params)]
        is_known = len(lengths) == 1 and len(self._ended[settings]) >= _LEAST_TRIALS
        return is_known and (report.epoch or 0) < min(lengths)
