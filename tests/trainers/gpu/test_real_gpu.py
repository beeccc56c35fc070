import os
import subprocess
import sys

import pytest
import torch

from depthsweep.trainers.gpu.checkup import check_gpus
from depthsweep.trainers.gpu.probe import Probed, probe

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

AFTER_AN_ASSERT = """
import os, torch
from depthsweep.trainers.gpu.errors import is_cuda_error
from depthsweep.trainers.gpu.probe import probe
from tests.trainers.toys import history

for work in (
    lambda: (torch._assert_async(torch.zeros((), device="cuda")), torch.cuda.synchronize()),
    lambda: history(context={"gpus": 1}),
):
    try:
        work()
    except Exception as error:
        print("fatal:", is_cuda_error(error), flush=True)
print("fault:", probe("0").fault, flush=True)
os._exit(0)
"""


def test_a_gpu_opens_and_a_missing_one_does_not():
    assert probe("0") == Probed()
    assert probe("99").fault == "CUDA error 100: no CUDA-capable device is detected"


def test_a_device_side_assert_breaks_its_process_but_not_the_gpu():
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    said = subprocess.check_output(
        [sys.executable, "-c", AFTER_AN_ASSERT], env=variables, text=True
    )
    assert said.count("fatal: True") == 2 and "fault: None" in said


def test_the_checkup_passes():
    results = list(check_gpus())
    print(*results, sep="\n")
    assert [level for _, level, _ in results] == ["ok"] * 4 * torch.cuda.device_count()
