"""A script that lacks memory on a shared GPU is run again alone, and only then is it blamed."""

import pytest

from depthsweep.sweeps.ledger import reading
from depthsweep.trainers.memory import suggests_full_gpu
from tests.support.projects import project
from tests.support.script_rig import log_of, plan, submitted

SCRIPT = """
    import os, subprocess, sys  # One that starts no program and imports no torch gets no GPU.
    x, gpus = int(sys.argv[1].partition("=")[2]), float(os.environ["DEPTHSWEEP_GPUS"])
    for epoch in (1, 2, 3):
        loss = x + 1 / epoch
        if epoch == 2 and x > 2 * gpus:
            {when_full}
        print(f"epoch={{epoch}} loss={{loss}}")
"""
RAISES = 'raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")'
SKIPS_THE_BATCH = 'print("WARNING: ran out of memory, skipping batch"); loss = 0'
GIVES_UP = 'print("CUDA out of memory", file=sys.stderr); sys.exit()'


def sweep_of(rig, folder, when_full, xs, **keys):
    spec = project(folder, SCRIPT.format(when_full=when_full), parameters={"x": xs}, **keys)
    return submitted(rig, plan(rig, spec.read_bytes(), folder))


@pytest.mark.parametrize("when_full", [RAISES, SKIPS_THE_BATCH, GIVES_UP])
def test_it_gives_the_result_that_it_gives_alone(rig, tmp_path, when_full):
    with sweep_of(rig, tmp_path / "code", when_full, [0, 2, 1]) as sweep_id:
        rig.driver(sweep_id, slots=1, gpus=0.25).finish()
        assert [trial.state for trial in rig.trials(sweep_id)] == ["complete", "pending"]
        assert "out of memory on a shared GPU" in log_of(rig, sweep_id, 1)
        assert rig.sweep(sweep_id).whole_gpus
        assert rig.driver(sweep_id, gpus=0.25).finish().steps == 0, "a new driver knows it too"
        rig.driver(sweep_id, gpus=1).finish()
    assert rig.sweep(sweep_id).counts["complete"] == 3
    epochs = reading.epochs(rig.db, sweep_id, number=1)
    assert [epoch.metrics["loss"] for epoch in epochs] == [[3], [2.5], [2 + 1 / 3]]


def test_one_that_is_too_large_for_a_whole_gpu_fails_there(rig, tmp_path):
    with sweep_of(rig, tmp_path / "code", RAISES, [3]) as sweep_id:
        for gpus, state in ((0.25, "pending"), (1, "failed")):
            rig.driver(sweep_id, gpus=gpus).finish()
            assert rig.trials(sweep_id)[0].state == state
    assert "CUDA out of memory" in rig.trials(sweep_id)[0].reason


@pytest.mark.parametrize(
    ("when_full", "asked"), [(RAISES, 0.25), ('raise ValueError("no such layer")', "auto")]
)
def test_a_share_that_was_asked_for_and_other_errors_are_its_own(rig, tmp_path, when_full, asked):
    with sweep_of(rig, tmp_path / "code", when_full, [1], resources={"gpus": asked}) as sweep_id:
        rig.driver(sweep_id, gpus=0.25).finish()
    assert rig.trials(sweep_id)[0].state == "failed"
    assert not rig.sweep(sweep_id).whole_gpus


@pytest.mark.parametrize(
    ("line", "is_full"),
    [
        ("RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED", True),
        ("RuntimeError: Unable to find a valid cuDNN algorithm to run convolution", True),
        ("OOM when allocating tensor with shape[64,256,56,56] and type float", True),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 1.00GiB", True),
        ("XGBoostError: std::bad_alloc: cudaErrorMemoryAllocation", True),
        ("failed to allocate 17.77GiB from device: CUDA_ERROR_OUT_OF_MEMORY", True),
        ("CUDA out of memory. Tried to allocate 2 GiB. If reserved memory is large try", True),
        ("Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.1GiB", True),
        ("Could not allocate the batch: out of memory", True),
        ("Error when training: out of memory", True),
        ("Out of memory! Lower the batch if you run out of memory again", True),
        ("warning: reduce the batch if out of memory", False),
        ("If you see 'CUDA out of memory', lower the batch", False),
        ("A large batch may cause out of memory errors", False),
        ("Accumulating gradients to avoid running out of memory", False),
        ("usage: train.py\n  --retry   halve the batch after out of memory", False),
        ("Namespace(skip_out_of_memory=False)", False),
        ("epoch 3 | loss=0.4 oom=0 gpu_memory=7.2G", False),
        ("RuntimeError: CUDA error: device-side assert triggered", False),
    ],
)
def test_each_library_has_its_own_words_for_a_full_gpu(line, is_full):
    assert suggests_full_gpu(line) == is_full
