"""The study of `seeds: auto`. It judges its race from the trials whenever it is asked anything."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from depthsweep.sweeps.analysis import lead, next_step, scope, winner
from depthsweep.sweeps.analysis.confirmation import refuted
from depthsweep.sweeps.analysis.finding import NextStep
from depthsweep.sweeps.analysis.ranking import Ranked, rank
from depthsweep.sweeps.analysis.validity import pinned_seed
from depthsweep.sweeps.domain.actions import Action, AddReplicates
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.domain.workload import FurtherRuns, Workload
from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.model import AutoSeeds, Spec
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.race import forecast, rounds, sentences
from depthsweep.sweeps.studies.race.gaps import Results
from depthsweep.sweeps.studies.race.rounds import Standing
from depthsweep.sweeps.studies.reruns import RerunningStudy

LEADERS_OF_A_SEARCH = 8


class Round(NamedTuple):
    standing: Standing
    results: dict[int, Results]
    wanted: dict[int, int]
    """The seeds that trials should have raced on after it."""
    failed: list[int]
    """The entrants that are left out because most of their seeds gave no result."""


class RaceStudy(RerunningStudy):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert isinstance(spec.seeds, AutoSeeds)
        self._rule = spec.seeds
        self._margin = spec.margin if spec.seeds.margin is None else spec.seeds.margin
        self._top = spec.seeds.top or LEADERS_OF_A_SEARCH

    def check(self, diagnostics: Diagnostics) -> None:
        super().check(diagnostics)
        self._warn_that_top_is_ignored(
            diagnostics, "a race's winner, and seeds.top is how many race"
        )

    def size(self, space: Space, diagnostics: Diagnostics) -> int | None:
        if self._rule.top and not self.spec.exploring_seeds and not diagnostics.failed("method"):
            diagnostics.warn(("seeds", "top"), "is ignored; every trial of a grid races")
        return super().size(space, diagnostics)

    @property
    def most_seeds(self) -> int:
        return self._rule.max

    def with_seeds(self, count: int) -> Any:
        return self._rule.model_dump() | {"max": count}

    def outline(self, trials: str) -> str:
        whose = f"more for the best {self._top}" if self.spec.exploring_seeds else "for the leaders"
        seeds = f"{self.spec.first_seeds}, and up to {self._rule.max} {whose}"
        return f"Trials: {trials}. Seeds in each: {seeds}."

    def next(
        self, space: Space, trials: Sequence[Trial], *, closed: bool
    ) -> Iterator[Sequence[Action]]:
        seed, skipped, leader = self.spec.seed, self.spec.exploring_seeds, None
        for one in self._rounds(trials):
            leader, totals = one.standing.leader, sorted(one.wanted.items())
            yield [AddReplicates(n, replicate_seeds(seed, skipped + total)) for n, total in totals]
        if leader is not None:
            fresh = replicate_seeds(seed, self._fresh_seed_count, fresh=True)
            yield self._reruns(space, trials, {leader: fresh})

    def further_runs(self, space: Space, workload: Workload, new_trials: int) -> FurtherRuns:
        """As if no entrant ever dropped out."""
        total = self.spec.exploring_seeds + self._rule.max
        unfinished = [trial for trial in scope.searched(workload.trials) if not trial.state.ended]
        newcomers = new_trials + len(unfinished)
        if self.spec.exploring_seeds:
            newcomers = min(newcomers, self._top)
        return FurtherRuns(
            seeds=workload.missing_seeds(self._entrants(workload.trials), total),
            seeds_of_new_trials=newcomers * (total - self.spec.first_seeds),
            reruns=self._fresh_seed_count,
            at_most=True,
        )

    def winner(self, trials: Sequence[Trial]) -> int | None:
        """Once a rerun has started: the race's leader, or its rerun when that is complete."""
        if not any(trial.is_rerun for trial in trials) or not (played := [*self._rounds(trials)]):
            return None
        leader = played[-1].standing.leader
        return scope.reruns(trials).get(leader, trials[leader]).number

    def _rounds(self, trials: Sequence[Trial], leader: int | None = None) -> Iterator[Round]:
        """The round that is due, and then those that follow if its seeds all give no result.

        A trial does not tell which of its seeds have failed. The driver skips those.
        """
        results = self._results(trials)
        tried = {number: max(own, default=-1) + 1 for number, own in results.items()}
        with_failures = {trial.number for trial in trials if trial.reason} - {leader}
        while results:
            failed = [n for n in results if n in with_failures and 2 * len(results[n]) < tried[n]]
            failed = failed if len(failed) < len(results) else []
            judged = {number: own for number, own in results.items() if number not in failed}
            standing = rounds.judge(judged, self._margin, leader)
            wanted = standing.seeds_wanted(tried, self._rule.min, self._rule.max)
            yield Round(standing, judged, wanted, failed)
            if not wanted:
                return
            tried |= wanted

    def _results(self, trials: Sequence[Trial]) -> dict[int, Results]:
        objective, skipped = self.spec.objective, self.spec.exploring_seeds
        seeds = replicate_seeds(self.spec.seed, skipped + self._rule.max)[skipped:]
        place_of, reruns = {seed: k for k, seed in enumerate(seeds)}, scope.reruns(trials)

        def scores(trial: Trial) -> list[float]:
            return [objective.oriented(value) for value in trial.metrics.get(objective.metric, [])]

        results = {}
        for trial in self._entrants(trials):
            pairs = zip(trial.seeds, scores(trial), strict=False)
            own = {place_of[seed]: score for seed, score in pairs if seed in place_of}
            rerun = reruns.get(trial.number)
            # A rerun with the values of `confirm.set` says nothing of the trial's own.
            repeated = scores(rerun) if rerun and rerun.params == trial.params else []
            results[trial.number] = rounds.with_rerun(own, repeated)
        return results

    def _entrants(self, trials: Sequence[Trial]) -> list[Trial]:
        objective = self.spec.objective
        entrants = objective.best_first(scope.searched(trials))
        if self.spec.exploring_seeds:
            entrants.sort(
                key=lambda t: (objective.oriented(t.metrics[objective.metric][0]), t.number)
            )
            # One that has raced stays in when the search is extended, however its first seed went.
            entrants[self._top :] = [trial for trial in entrants[self._top :] if trial.seeds[1:]]
        ruled_out = refuted(objective, trials)
        return sorted((t for t in entrants if t.number not in ruled_out), key=lambda t: t.number)

    # Drawing its conclusion.

    def ending(self, sweep: Sweep, trials: Sequence[Trial]) -> Round | None:
        """The last round of a finished race, judged for the winner that the sweep has."""
        if sweep.state is not SweepState.FINISHED or pinned_seed(trials):
            return None
        leader = _original_of_best(sweep)
        if leader not in [trial.number for trial in self._entrants(trials)]:
            return None
        return [*self._rounds(trials, leader)][-1]

    def score_picked_winner(self, sweep: Sweep, trials: Sequence[Trial]) -> bool:
        is_rerun = sweep.best is not None and sweep.best.is_rerun
        return not is_rerun and super().score_picked_winner(sweep, trials)

    def ranking(self, sweep: Sweep, trials: Sequence[Trial]) -> list[Ranked]:
        """The winner comes first, and then those that it raced."""
        entrants = scope.searched(trials)
        if ending := self.ending(sweep, trials):
            entrants = [self._without_exploring_seed(trial) for trial in entrants]
        ranked, best = rank(sweep, trials, entrants), _original_of_best(sweep)
        if ending:
            tied = {number: not gap.is_behind for number, gap in ending.standing.gaps.items()}
            tied[ending.standing.leader] = True
            ranked = [replace(row, tied=tied.get(row.trial), p_value=None) for row in ranked]
            ranked.sort(key=lambda row: row.tied is None)
        ranked.sort(key=lambda row: row.trial != best)
        return [replace(row, rank=place) for place, row in enumerate(ranked, 1)]

    def _without_exploring_seed(self, trial: Trial) -> Trial:
        """The seed that picked a trial flatters it, and had no say in its place."""
        if not (seeds := trial.seeds[self.spec.exploring_seeds :]):
            return trial
        metrics = {name: values[-len(seeds) :] for name, values in trial.metrics.items()}
        return replace(trial, seeds=seeds, metrics=metrics)

    def _of_winner(self, sweep: Sweep, trials: Sequence[Trial]) -> str:
        text = winner.in_words(sweep, trials, ranked := self.ranking(sweep, trials))
        if lead.of_copies(ranked):
            return f"{text} {lead.in_words(ranked)}"
        if not (ending := self.ending(sweep, trials)) or not ending.standing.gaps:
            return text
        seeds = sum(place >= 0 for place in ending.results[ending.standing.leader])
        return f"{text} {sentences.of_ending(sweep, ending.standing, seeds)}"

    def _caveats(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> Iterator[str]:
        if ending := self.ending(sweep, trials):
            for number, results in ending.results.items():
                if min(results, default=0) < 0:
                    yield (
                        f"Trial {number} did far worse in its rerun than on its first seeds, "
                        "so the race counts both."
                    )
            for number in ending.failed:
                yield f"Trial {number} was not judged, since too many of its seeds failed."
        yield from super()._caveats(sweep, trials, epochs)

    def _next_step(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> NextStep | Literal["settled"] | None:
        if not (ending := self.ending(sweep, trials)) or ending.failed:
            return None
        if lead.of_copies(self.ranking(sweep, trials)):
            return None
        standing = ending.standing
        more = None if standing.is_settled else forecast.to_settle(standing, self._rule.max)
        if more is None:
            is_done = sweep.best and sweep.best.is_rerun and not self.edge_warnings(sweep, trials)
            return "settled" if is_done else None
        return next_step.step(
            sweep,
            trials,
            promise=sentences.promise(sweep, standing),
            command=f"depthsweep extend {sweep.id} --seeds {more.limit}",
            change={"seeds": more.limit},
            runs=more.runs,
        )


def _original_of_best(sweep: Sweep) -> int | None:
    if (best := sweep.best) is None:
        return None
    return best.parent if best.is_rerun else best.number
