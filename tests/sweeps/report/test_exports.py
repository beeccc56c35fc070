import csv
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from depthsweep.sweeps.analysis.curves import curve
from depthsweep.sweeps.domain.errors import BadInput, Conflict
from depthsweep.sweeps.domain.records import Epoch
from depthsweep.sweeps.report.exports import VIEWS, Results, export
from depthsweep.sweeps.report.figures.curves import draw_curve
from depthsweep.sweeps.report.tables import Table
from tests.sweeps.analysis.made_up import grid, history, search, sweep, trial

# Python 3.13 warns of other tests' database connections whenever it happens to collect them.
pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
FIGURES = ["curves", "heatmap", "front", "learning", "parallel", "importance"]


def results(trials, importance=None, **spec):
    return Results(
        sweep(trials, **spec), trials, history(trials), ["depth", "p_s"], importance or {}
    )


def words(view, made, **options):
    """All the text in a figure, which must be well-formed SVG."""
    return " ".join(ElementTree.fromstring(export(view, "svg", made, **options)[0]).itertext())


@pytest.mark.parametrize(
    ("kind", "media_type", "start"),
    [
        ("png", "image/png", b"\x89PNG"),
        ("svg", "image/svg+xml", b"<?xml"),
        ("pdf", "application/pdf", b"%PDF"),
        ("csv", "text/csv; charset=utf-8", b"series,depth,mean"),
        ("tex", "application/x-tex", b"\\begin{tabular}"),
    ],
)
def test_each_format(kind, media_type, start):
    content, found = export("curves", kind, results(grid()))
    assert (content[: len(start)], found) == (start, media_type)


VIEWS_OF_A_KEY = {"versus": "versus", "budget": "versus", "variants": "variants"}


@pytest.mark.parametrize(("view", "key"), VIEWS_OF_A_KEY.items())
def test_the_views_of_a_study_need_it_in_the_spec(view, key):
    with pytest.raises(Conflict, match=f"has no `{key}`"):
        export(view, "csv", results([]))


@pytest.mark.parametrize("view", [view for view in VIEWS if view not in VIEWS_OF_A_KEY])
def test_no_results_gives_an_empty_table_and_a_figure_that_says_so(view):
    waiting = results([trial(0, {"depth": 10, "p_s": 0.5}, state="pending")], state="queued")
    assert len(export(view, "csv", results([]))[0].splitlines()) == 1
    assert export(view, "tex", results([]))[0].endswith(b"\\end{tabular}\n")
    if view in FIGURES:
        assert ("needs several" if view == "importance" else "yet") in words(view, waiting)


def test_a_curve_labels_its_baselines_and_holes():
    text = words("curves", results(grid(states={5: "diverged"})), x="p_s")
    assert "baseline: arch=resnet, depth=54" in text
    assert "diverged: arch=sresnet, depth=20" in text
    assert "Mean of 3 seeds with its 95% t interval" in text


def test_a_pruned_trial_without_the_parameter_is_marked_at_no_value_of_it():
    points = [{"arch": "sresnet", "p_s": p_s} for p_s in (0.2, 0.9, 0.5)] + [{"arch": "resnet"}] * 2
    trials = [trial(n, params, [n + 1]) for n, params in enumerate(points[:2])]
    trials += [trial(n, params, state="pruned") for n, params in enumerate(points[2:], 2)]
    axes = Figure().subplots()
    draw_curve(axes, curve(sweep(trials, method="bayes"), trials, "p_s"))
    (marks,) = (line for line in axes.lines if line.get_gid() == "missing")
    on_axis, *without = marks.get_xdata()
    assert on_axis == 0.5 and min(without) > axes.get_xlim()[1]
    assert marks.get_label() == "pruned (3, of which 2 with no p_s)"


def test_crowded_curves_say_what_they_leave_unnamed():
    text = words("curves", results(grid(lr=[0.001, 0.002, 0.003])))
    assert "9 other settings" in text
    assert "arch=resnet" in text
    text = words("curves", results(search(100), method="bayes"), x="lr")
    assert "best by val_error in each eighth of lr" in text


@pytest.mark.parametrize("view", FIGURES)
def test_users_text_is_drawn_as_it_stands(view):
    name = "$\\bad^$<b>"
    trials = [
        trial(i, {name: value, "_y": i % 2}, metrics={name: [1 + 30 * i]}, seconds=1, epochs_done=2)
        for i, value in enumerate(["a\x00\ud800", "$$", None])
    ]
    made = results(trials, {name: 0.9, "_y": 0.1}, metric={"name": name, "goal": "maximize"})
    assert name in words(view, made)


def test_a_series_whose_name_starts_with_an_underscore_is_in_the_legend():
    trials = [trial(i, {"depth": 8 + i % 2, "_y": i // 2}, [1.0 + i]) for i in range(4)]
    assert "_y=1" in words("curves", results(trials))


@pytest.mark.parametrize("view", ["curves", "heatmap", "front", "learning", "parallel"])
def test_an_exploding_value_does_not_break_a_figure(view):
    trials = [
        trial(i, {"x": 10**400 * i, "y": i}, [value], seconds=1, epochs_done=2)
        for i, value in enumerate([1.0, 1e307])
    ]
    assert "too large to draw" in words(view, results(trials))


def test_figures_drawn_from_several_threads_are_the_same():
    made = results(grid(depth=[10, 20], p_s=[0.8]))
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: export("curves", "svg", made), range(3)))) == 1


@pytest.mark.parametrize(
    ("view", "kind", "options", "message"),
    [
        ("curve", "png", {}, "view: .*did you mean 'curves'"),
        ("curves", "jpg", {}, "format: .*png, svg, pdf"),
        ("ranking", "png", {}, "format: ranking comes as csv, tex"),
        ("heatmap", "csv", {"y": "ps"}, "y: .*did you mean 'p_s'"),
        ("heatmap", "csv", {"x": "p_s", "y": "p_s"}, "y: must be another"),
        ("front", "csv", {"x": "depth"}, "x: .*choose from model_size, seconds"),
        ("front", "csv", {"metric": "nope"}, "metric: .*choose from test_error"),
    ],
)
def test_bad_arguments_name_the_field_and_a_way_out(view, kind, options, message):
    with pytest.raises(BadInput, match=message):
        export(view, kind, results(grid()), **options)


def test_csv_cells_are_never_formulas_but_numbers_stay_numbers():
    texts = ["=1+1", "+a", "-a", "@a", " =a", "\t=a"]
    table = Table(["=h"], [[cell] for cell in [*texts, -1.5, 'a,"b\n=c']])
    cells = [row[0] for row in csv.reader(io.StringIO(table.csv().decode(), newline=""))]
    assert cells == ["'=h", *("'" + text for text in texts), "-1.5", 'a,"b\n=c']


def test_latex_cells_are_escaped():
    table = Table(["p_s", "n", "empty"], [["[\\input{x} 5% & $\n\n", 0.123456, None]])
    assert table.tex().decode().splitlines()[2:5] == [
        r"p\_s & n \\",
        r"\midrule",
        r"{[}\textbackslash{}input\{x\} 5\% \& \$   & 0.1235 \\",
    ]


def test_nothing_heavy_is_imported_until_a_figure_is_drawn():
    code = (
        "import sys, depthsweep.sweeps.report.page;"
        "print({'matplotlib', 'scipy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_error_that_falls_to_zero_keeps_its_logarithmic_axis():
    means = enumerate([80.0, 9.0, 0.7, 0.0], 1)
    epochs = [Epoch(trial=0, epoch=epoch, metrics={"val_error": [mean]}) for epoch, mean in means]
    trials = [trial(0, {"depth": 8}, [0.0])]
    assert "log scale above 1" in words("learning", Results(sweep(trials), trials, epochs))
