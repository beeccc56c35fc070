"""Keeps all trials of a sweep on one tie-break, also if the sweep began in an earlier release.

A calibrated loss is never much above the plain one, so a trial that has it would win each tie
against a stored trial that has only `val_loss`.
"""

from dataclasses import replace

import sqlalchemy as sa

from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.ledger.reading import E
from depthsweep.sweeps.ledger.transaction import SweepTransaction
from depthsweep.trainers.interface import CALIBRATED_LOSS, Metrics


def began_without_calibrated_loss(sweep: SweepTransaction) -> bool:
    """Whether its stored epochs lack that loss, though its trainer now always reports it."""
    query = sa.select(E.metrics).where(E.sweep_id == sweep.id).limit(1)
    stored = sweep.connection.execute(query).scalar()
    if not stored or CALIBRATED_LOSS in stored or CALIBRATED_LOSS in sweep.objective.needs:
        return False
    return CALIBRATED_LOSS in (sweep.spec.make_trainer().metrics or ())


def without_calibrated_loss(report: Report) -> Report:
    def others(metrics: Metrics) -> Metrics:
        return {name: values for name, values in metrics.items() if name != CALIBRATED_LOSS}

    return replace(
        report,
        metrics=others(report.metrics),
        earlier=list(map(others, report.earlier)),
        result=report.result and others(report.result),
    )
