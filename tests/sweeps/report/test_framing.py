from matplotlib.figure import Figure

from depthsweep.sweeps.analysis.curves import curve
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.report.figures.curves import _set_y_limits


def test_means_that_differ_by_less_than_their_noise_are_shown_with_their_whole_bands():
    spec = {"method": "grid", "metric": {"name": "val_error", "goal": "minimize"}}
    sweep = Sweep(id="a", name="a", state=SweepState.FINISHED, spec=spec)
    trials = [
        Trial(
            number=x,
            state=TrialState.COMPLETE,
            params={"x": x},
            seeds=[0, 1, 2],
            metrics={"val_error": [3.0 + x / 50, 3.2 + x / 50, 3.4 + x / 50]},
        )
        for x in range(6)
    ]
    drawn, axes = curve(sweep, trials, "x"), Figure().add_subplot()
    points = drawn.series[0].points
    assert not _set_y_limits(axes, points, drawn)
    assert axes.get_ylim()[0] < points[0].ci95[0] < points[-1].ci95[1] < axes.get_ylim()[1]
