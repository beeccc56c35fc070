import numpy as np
import pytest

from depthsweep.trainers.data.dataset import DataInfo, Dataset, Split
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.splits import _splitmix64, hold_out


def dataset(counts, **more):
    """Each image's one pixel is its position."""
    labels = np.repeat(np.arange(len(counts)), counts)
    split = Split(images=np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1), labels=labels)
    info = DataInfo(name="a", shape=[1, 1, 1], classes=[], sizes={}, fingerprint=None)
    return Dataset(info=info, train=split, test=split, **more)


def test_each_class_gives_its_share_but_never_its_last_image():
    train, val = hold_out(dataset([100, 26, 2, 1]), 0.1)
    assert np.bincount(val.labels, minlength=4).tolist() == [10, 3, 1, 0]
    assert sorted([*train.images.flat, *val.images.flat]) == list(range(129))


def test_the_choice_is_fixed():
    assert _splitmix64(2).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]  # SplitMix64, seed 0
    assert hold_out(dataset([10, 10]), 0.2)[1].images.ravel().tolist() == [2, 4, 10, 18]


def test_own_validation_split_wins_and_share_0_gives_none():
    own = dataset([2, 2]).train
    data = dataset([10, 10], val=own)
    assert hold_out(data, 0.5)[0] is data.train
    assert hold_out(data, 0)[1] is own
    assert hold_out(dataset([10, 10]), 0)[1] is None


@pytest.mark.parametrize(("counts", "share"), [([9, 9], 1), ([9, 9], -0.1), ([1, 1], 0.1)])
def test_impossible_shares_are_refused(counts, share):
    with pytest.raises(DataError, match="validation"):
        hold_out(dataset(counts), share)
