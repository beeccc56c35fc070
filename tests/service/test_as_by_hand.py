"""Scripts made up of common habits: a sweep on two slots records what each gives alone."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.projects import write
from tests.support.rig import Rig
from tests.support.script_rig import plan, submitted

# Each gives `rate`, `decay` and `seed`, and has the words that a person would type for them.
PARSERS = {
    "switch": (
        "p.add_argument('--step-size', type=float); p.add_argument('--decay', action='store_true')",
        lambda rate, decay: ["--step-size", str(rate), *["--decay"] * decay],
    ),
    "negated": (
        "p.add_argument('--step_size', type=float)\n"
        "p.add_argument('--no-decay', dest='decay', action='store_false')",
        lambda rate, decay: ["--step_size", str(rate), *["--no-decay"] * (not decay)],
    ),
    "either": (
        "p.add_argument('--step-size', type=float)\n"
        "p.add_argument('--decay', action=argparse.BooleanOptionalAction, default=True)",
        lambda rate, decay: ["--step-size", str(rate), "--decay" if decay else "--no-decay"],
    ),
    "type=bool": (
        "p.add_argument('--step_size', type=float)\n"
        "p.add_argument('--decay', type=bool, default=False)",
        lambda rate, decay: ["--step_size", str(rate), *["--decay=True"] * decay],
    ),
}
PLACES = {
    "working folder": "Path()",
    "subfolder": "Path('runs/latest')",
    "beside the script": "Path(__file__).resolve().parent / 'saved'",
    "above": "Path('../out')",
    "data folder": "Path('data')",
}
LINES = {
    "pairs": "f'epoch={epoch} val_loss={loss:.6f}'",
    "words": "f'Epoch {epoch}/3 | Val Loss: {loss:.6f}'",
    "spaces": "f'step {epoch}: train loss {2 * loss:.6f}, val loss {loss:.6f}'",
    "marked": "f'epoch={epoch} val_loss={loss:.6f}' + '<-saved' * (epoch > 1)",
    "json": "json.dumps({'epoch': epoch, 'val_loss': round(loss, 6)})",
}
SCRIPT = """
import argparse, json, os, random, time
from pathlib import Path

if {echoes}:
    print("Defaults:\\nstep_size = 0.001\\nlayers = 6")
p = argparse.ArgumentParser()
p.add_argument("--seed", type=int, default=1)
{parser}
args = p.parse_args()
random.seed(args.seed)
target = json.loads(Path("settings.json").read_text())["target"]
(out := {place}).mkdir(parents=True, exist_ok=True)
if {caches} and not (out / "features").exists():
    (out / "features").write_text(str(args.step_size))
rate = float((out / "features").read_text()) if {caches} else args.step_size
w = float((out / "last").read_text()) if {resumes} and (out / "last").exists() else 0.0
for epoch in range(1, 4):
    w += rate / (epoch if args.decay else 1) * (target - w) + random.gauss(0, 0.01)
    (out / "last").write_text(str(w))
    time.sleep(0.01)
    loss = (float((out / "last").read_text()) - target) ** 2
    print({line})
if {edits}:
    Path("settings.json").write_text('{{"target": 0}}')
Path(os.environ.get("TRUTH", os.devnull)).write_text(f"{{loss:.6f}}")
"""


def alone(project, words):
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(project.parent, Path(folder, "copy")) / project.name
        truth = Path(folder, "truth")
        command = [sys.executable, "-S", "train.py", *words]
        subprocess.run(
            command, cwd=copy, env={"TRUTH": str(truth)}, check=True, capture_output=True
        )
        return float(truth.read_text())


@settings(max_examples=12, deadline=None, database=None)
@given(
    parser=st.sampled_from(list(PARSERS)),
    place=st.sampled_from(list(PLACES)),
    line=st.sampled_from(list(LINES)),
    habits=st.fixed_dictionaries(
        dict.fromkeys(("echoes", "caches", "resumes", "edits"), st.booleans())
    ),
    was_run_by_hand=st.booleans(),
    seeds=st.sampled_from([1, 2]),
)
def test_a_sweep_records_what_each_run_gives_alone(
    parser, place, line, habits, was_run_by_hand, seeds
):
    options, words = PARSERS[parser]
    script = SCRIPT.format(parser=options, place=PLACES[place], line=LINES[line], **habits)
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder).resolve() / "work" / "project"
        write(project, {"train.py": script, "settings.json": '{"target": 1}'})
        if was_run_by_hand:
            command = [sys.executable, "-S", "train.py", *words(0.9, False)]
            subprocess.run(command, cwd=project, check=True, capture_output=True)
        before = {path: path.read_bytes() for path in project.parent.rglob("*") if path.is_file()}
        space = {"step_size": [0.1, 0.4], "decay": [True, False]}
        spec = {"program": "train.py", "metric": "val_loss", "parameters": space, "seeds": seeds}
        rig = Rig(Path(folder, "home"))
        with closing(rig.db), submitted(rig, plan(rig, spec, project)) as sweep_id:
            assert rig.run(sweep_id, slots=2).counts["complete"] == 4
            trials = rig.trials(sweep_id)
        for trial in trials:
            typed = words(trial.params["step_size"], trial.params["decay"])
            seeded = [["--seed", str(seed)] for seed in trial.seeds] if seeds > 1 else [[]]
            assert trial.metrics["val_loss"] == [alone(project, typed + more) for more in seeded]
            assert trial.metrics.keys() <= {"val_loss", "train_loss", "step"}
        assert {p: p.read_bytes() for p in project.parent.rglob("*") if p.is_file()} == before
