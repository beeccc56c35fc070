"""`config` changes the values that are swept, and the meaning of nothing else."""

import io
import json
import tomllib

import pytest
import yaml

from depthsweep.service.config.settings import Settings
from depthsweep.service.submission import archive, submission, uploads
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.domain.records import Code
from depthsweep.trainers.script.config_file import ConfigFile
from tests.support.script_rig import plan, run
from tests.support.swept_project import write

YAML = """\
# A comment, é
lr: &lr 0.1  # tuned
peak: *lr
fast: no
mode: 010
eps: !!float 1e-3
empty:
note: |
  two
  lines
sizes:
- 1
- {width: 2}
base: &base {depth: 1, adam: {beta: 0.9, eps: !!float 1e-8, at: '${a.b}'}}
copy: *base
merged:
  <<: *base
  own: 1
a.b: 1
last: "1e3"
"""


@pytest.mark.parametrize(
    ("name", "value", "also"),
    [
        ("lr", 1e-05, ["peak"]),
        ("peak", 2e20, []),
        ("fast", "no", []),
        ("mode", None, []),
        ("eps", "1e3", []),
        ("empty", [1e-05, {"a": "é\n"}], []),
        ("note", True, []),
        ("sizes", [3], []),
        ("sizes.1.width", 3, []),
        ("base.depth", 2, ["copy.depth", "merged.depth"]),
        ("copy.depth", 2, []),
        ("merged.adam.beta", 0.5, []),
        ("a.b", 2, []),
    ],
)
def test_yaml_changes_as_by_hand(name, value, also):
    config = ConfigFile("c.yaml", YAML.encode())
    config.set(name, value)
    expected = json.loads(json.dumps(yaml.safe_load(YAML)))
    for changed in (name, *also):
        holder, (*path, last) = expected, [changed] if changed == "a.b" else changed.split(".")
        for key in path:
            holder = holder[int(key) if key.isdigit() else key]
        holder[last] = value
    assert yaml.safe_load(config.content()) == expected
    assert b"# A comment" in config.content() and b"# tuned" in config.content()


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("c.toml", "k = 1 # c\n[net]\nlr = 0.1\ndepth = 2\n", tomllib.loads),
        ("c.json", '{"k": 1, "net": {"lr": 0.1, "depth": 2}}', json.loads),
        ("c.yml", "k: 1\r\nnet:\r\n  lr: 0.1\r\n  depth: 2\r\n", yaml.safe_load),
    ],
)
def test_a_group_sets_only_its_own_keys(name, text, read):
    config = ConfigFile(name, text.encode())
    config.set("net", {"lr": 1e-05})
    assert read(config.content().decode()) == {"k": 1, "net": {"lr": 1e-05, "depth": 2}}


@pytest.mark.parametrize("over_http", [False, True])
@pytest.mark.parametrize(
    ("config", "parameters", "message"),
    [
        ("c.toml", {"lr": [1, 2]}, "c.toml has no lr; did you mean 'net.lr'"),
        ("c.toml", {"net": {"parameters": {"rate": 1}}}, "c.toml has no net.rate"),
        ("c.toml", {"net.lr": [None, 1]}, "cannot be null"),
        ("missing.yaml", {}, "has no file 'missing.yaml'"),
        ("../c.toml", {}, "within the project"),
        ("train.py", {}, "should end in .yaml"),
        ("broken.yaml", {}, "cannot be read as YAML"),
    ],
)
def test_what_the_file_cannot_hold_is_refused(
    rig, tmp_path, over_http, config, parameters, message
):
    folder, files = tmp_path / "project", {"c.toml": "[net]\nlr = 1\n", "broken.yaml": "a: ["}
    spec = write(folder, "", files, config=config, parameters=parameters)
    rig.settings = rig.settings.model_copy(update={"programs_dir": folder})
    with pytest.raises(BadInput, match=message):
        plan(rig, spec, *([] if over_http else [folder]))


def test_an_uploads_config_is_checked_and_written(rig):
    rig.settings = settings = Settings(home=rig.settings.home, allow_code=True, token="t" * 32)
    source = b"import json; print('val_loss', json.load(open('conf/c.json'))['lr'], sep='=')"
    texts = {"train.py": source, "conf/c.json": b'{"lr": 9}'}
    files = {name: archive.File(text, False) for name, text in texts.items()}
    uploads.store(settings, hash := archive.hash_of(files), io.BytesIO(archive.pack(files)))

    def planned(**parameters):
        spec = {"program": "train.py", "metric": "val_loss", "config": "conf/c.json"}
        raw = json.dumps(spec | {"parameters": parameters}).encode()
        return submission.plan(settings, raw, sent=submission.Sent(Code(hash=hash)))

    with pytest.raises(BadInput, match="has no rate"):
        planned(rate=0.5)
    (trial,), log = run(rig, planned(lr=0.5))
    assert trial.metrics == {"val_loss": [0.5]}, log
