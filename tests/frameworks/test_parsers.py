"""Parameters and seeds reach the real tyro, absl, fire, Hydra and Hugging Face's parser."""

import pytest

from tests.support.swept_project import constants, sweeper

PARAMS = {
    "amp": False,
    "fast": True,
    "batch_size": 8,
    "sizes": [1, 2],
    "shift": -1e-05,
    "clip": None,
}
FIELDS = """
import dataclasses
from typing import Optional
@dataclasses.dataclass
class Options:
    amp: bool = True
    fast: bool = False
    batch_size: int = 1
    sizes: list[int] = dataclasses.field(default_factory=list)
    shift: float = 0.0
    clip: Optional[float] = None
    seed: int = 1
"""
SOURCES = {
    "tyro": FIELDS + "import tyro; got = vars(tyro.cli(Options))",
    "fire": FIELDS + "import fire; got = vars(fire.Fire(Options, serialize=lambda _: None))",
    "transformers": FIELDS
    + "from transformers import HfArgumentParser\n"
    + "got = vars(HfArgumentParser(Options).parse_args_into_dataclasses()[0])",
    "hydra": FIELDS
    + """import hydra, omegaconf
hydra.core.config_store.ConfigStore.instance().store("c", Options)
got = {}
hydra.main(None, "c", "1.3")(lambda c: got.update(omegaconf.OmegaConf.to_container(c)))()""",
    "absl": """
        from absl import app, flags
        flags.DEFINE_bool("amp", True, ""); flags.DEFINE_bool("fast", False, "")
        flags.DEFINE_integer("batch_size", 1, ""); flags.DEFINE_list("sizes", [], "")
        flags.DEFINE_float("shift", 0, ""); flags.DEFINE_float("clip", None, "")
        flags.DEFINE_integer("seed", 1, "")
        def main(argv):
            got = {flag.name: flag.value for flag in flags.FLAGS.get_flags_for_module(__file__)}
            print("got", got | {"sizes": list(map(int, got["sizes"]))}, "\\nval_loss=1")
        app.run(main)
    """.replace("__file__", "__import__('sys').argv[0]"),
}


@pytest.fixture
def swept(rig, tmp_path):
    return sweeper(rig, tmp_path / "project")


@pytest.mark.parametrize("library", SOURCES)
def test_values_and_seeds_arrive_and_the_command_repeats_them(swept, library):
    done = swept(SOURCES[library], parameters=constants(**PARAMS), seeds=2)
    assert done.got() == [PARAMS | {"seed": seed} for seed in done.trials[0].seeds]
    assert done.got_by_hand() == done.got()[0]


def test_a_group_goes_to_tyros_dotted_options(swept):
    source = FIELDS + "import tyro\ndef main(net: Options): return vars(net)\ngot = tyro.cli(main)"
    done = swept(source, parameters={"net": {"parameters": constants(**PARAMS)}})
    assert done.got() == [PARAMS | {"seed": 1}]


@pytest.mark.parametrize(
    "source",
    [
        "import tyro; got = vars(tyro.cli(Options, return_unknown_args=True)[0])",
        "import sys; from absl import flags; flags.FLAGS(sys.argv, known_only=True); got = 1",
        "from transformers import HfArgumentParser as P\n"
        "got = vars(P(Options).parse_args_into_dataclasses(return_remaining_strings=True)[0])",
        "import lightning, mlflow, wandb, argparse; argparse.ArgumentParser().parse_known_args()\n"
        "wandb.init(); mlflow.start_run(); lightning.Trainer(); got = 1",
    ],
)
def test_a_dropped_value_stops_the_sweep(swept, source):
    assert "has no option --lr" in swept(FIELDS + source).why_unsound()


def test_omegaconf_may_take_what_a_parser_leaves(swept):
    source = """
        import argparse, omegaconf
        got = omegaconf.OmegaConf.from_dotlist(argparse.ArgumentParser().parse_known_args()[1]).lr
    """
    command = ["${interpreter}", "${program}", "${args_no_hyphens}"]
    assert swept(source, command=command).got() == [0.5]


@pytest.mark.parametrize(
    "seeding",
    ["torch.manual_seed(42)", "lightning.seed_everything(42)", "transformers.set_seed(42)"],
)
def test_a_pin_is_named_and_reseed_varies_it(swept, seeding):
    source = f"import sys, torch, {seeding.partition('.')[0]}; sys.argv[1:]\n{seeding}\n"
    source += "got = torch.rand(1).item()"
    pinned = swept(source, seeds=2)
    assert pinned.trials[0].details["pinned_seed"] == f"train.py:2: {seeding}"
    first, second = swept(source, seeds=2, reseed=True).got()
    assert [first] == pinned.got() != [second]


def test_a_constant_that_only_splits_the_data_is_no_pin(swept):
    source = """
        import random, sys
        from sklearn.model_selection import train_test_split
        sys.argv[1:]; train_test_split(range(9), random_state=0)
        got = random.random()
    """
    assert len(set(swept(source, seeds=2).got())) == 2
