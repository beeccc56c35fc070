"""The migration that brings stored specs and draws to today's form."""

import json
from contextlib import closing

import pytest
import sqlalchemy as sa

from depthsweep.service.submission import submission
from depthsweep.sweeps.ledger import reading, schema
from depthsweep.sweeps.ledger.database import Database, upgrade
from depthsweep.sweeps.ledger.migrations.versions.v8_whole_specs import upgraded_spec
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.plan import make_plan
from tests.released.homes import LAB_RELEASE, RELEASE, unpack
from tests.support.rig import Rig


def planned_again(spec, data=None):
    return make_plan(json.dumps(spec).encode(), datasets=lambda _: data, samples=99, stored=True)


@pytest.mark.usefixtures("toy")
@pytest.mark.parametrize(
    ("release", "names"),
    [
        (RELEASE, ["paused toy", "paused sresnet"]),
        (LAB_RELEASE, ["auto", "pbt", "race", "versus", "confirm", "folds"]),
    ],
)
def test_released_specs_are_whole_and_keep_their_digests(tmp_path, release, names):
    """If this fails for a key that you have added, add a migration that fills it in."""
    rig = Rig(unpack(tmp_path, release=release)[0])
    with closing(rig.db), rig.db.reading() as connection:
        sweeps = {sweep.name: sweep for sweep in reading.sweeps(rig.db)[0]}
        digests = dict(connection.execute(sa.select(reading.S.name, reading.S.digest)).all())
    for sweep in sweeps.values():
        assert sweep.spec == Spec.from_json(sweep.spec).to_json()
    for name in names:
        # The digest stays that of the user's file, to which the migration has added this rule.
        as_written = sweeps[name].spec | ({"early_terminate": None} if name == "folds" else {})
        if confirm := as_written["confirm"]:  # And it has switched the second rerun off.
            as_written["confirm"] = {k: v for k, v in confirm.items() if k != "winner_seeds"}
        again = planned_again(as_written, sweeps[name].data)
        assert submission.digest(again) == digests[name], name


@pytest.mark.parametrize(
    "entry",
    [
        {"min": 3, "max": 8, "q": 2},
        {"min": 0, "max": 7, "q": 4},
        {"min": 0.13, "max": 0.52, "q": 0.1},
        {"min": -2.6, "max": 1.2, "q": 1},
        {"min": 0.0, "max": 1.0, "q": 0.25},
        {"min": 5, "max": 5, "q": 2},
    ],
)
def test_a_grid_over_multiples_of_q_keeps_its_points(entry):
    group = {"parameters": {"x": entry}}
    old = Spec.from_json({"program": "train.py", "parameters": {"group": group}})
    before = [point.params for point in Space(old, old.make_trainer(), None).points]
    after = planned_again(upgraded_spec(old.to_json(), [])).samples
    assert json.dumps(after) == json.dumps(before)


def test_a_search_for_several_goals_still_stops_no_trial():
    given = {"program": "train.py", "method": "auto", "metrics": [{"name": "a"}, {"name": "b"}]}
    before = Spec.from_json(given)
    after = Spec.from_json(upgraded := upgraded_spec(before.to_json(), []))
    assert before.stopping and not after.stopping and upgraded == after.to_json()


def test_a_grid_that_auto_picked_becomes_auto_again():
    stored = Spec.from_json({"program": "train.py", "parameters": {"x": [1, 2]}}).to_json()
    warning = "method: auto picked grid, since there is room for all 2 trials"
    spec = planned_again(upgraded_spec(stored, [warning])).spec
    assert (spec.method, spec.search_method) == ("auto", "grid")


@pytest.mark.parametrize(
    "draws",
    [
        [{}, {}, {}, {}],
        [{}, {"first": 2}, {"first": 3}, {}],  # A later release went on.
        [{"first": 0}, {"first": 2}, {"first": 3}, {}],
    ],
)
def test_the_trials_of_try_first_are_marked(tmp_path, draws):
    spec = {"method": "random", "try_first": [{"a.x": 1}, {"a.x": 1}, {"a.x": 2}, {"a.x": 3}]}
    with closing(Database(f"sqlite:///{tmp_path / 'ledger.db'}")) as db:
        with db.writing() as connection:
            upgrade(connection, "4")
            insert(connection, "sweeps", id="s", spec=spec)
            for number, draw in enumerate(draws):
                params = {"a": {"x": min(number + 1, 3)}}
                insert(connection, "trials", sweep_id="s", number=number, params=params, draw=draw)
        db.migrate()
        with db.reading() as connection:
            found = connection.scalars(sa.select(schema.trials.c.draw).order_by("number"))
            assert [draw.get("first") for draw in found] == [0, 2, 3, None]


def insert(connection, name, **row):
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    needed = [column for column in table.c if not column.nullable]
    blank = {c.name: {} if isinstance(c.type, sa.JSON) else c.type.python_type() for c in needed}
    connection.execute(table.insert(), blank | row)
