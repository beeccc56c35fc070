import functools
import gzip
import hashlib
import http.server
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from depthsweep.trainers.data.download import Remote
from depthsweep.trainers.data.errors import DataError, NameTaken, UnknownDataset
from depthsweep.trainers.data.named import NAMED
from depthsweep.trainers.data.sheet import CELL, GAP, MARGIN
from depthsweep.trainers.data.store import DataStore
from tests.trainers.data.samples import (
    CSV,
    IMAGES,
    LABELS,
    ROWS,
    assert_holds,
    idx,
    mat,
    npz,
    picture,
    table,
    zipped,
)


def write_usps(folder, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).uniform(-1, 1, (30, 256)).round(3)
    rows = np.column_stack([LABELS, pixels])
    (folder / "zip.train.gz").write_bytes(gzip.compress(table(rows[:21], " ").encode()))
    (folder / "zip.test.gz").write_bytes(gzip.compress(table(rows[21:], " ").encode()))


@pytest.fixture(autouse=True)
def no_mirrors(monkeypatch):
    """No test here can reach a real address."""
    for name, named in NAMED.items():
        remotes = tuple(replace(remote, mirrors=()) for remote in named.remotes)
        monkeypatch.setitem(NAMED, name, replace(named, remotes=remotes))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """USPS's files on a loopback server, behind a first mirror that lacks them."""
    write_usps(folder := tmp_path / "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        remotes = tuple(
            Remote(
                p.name, (url + "gone/", url), "sha256:" + hashlib.sha256(p.read_bytes()).hexdigest()
            )
            for p in (folder / "zip.train.gz", folder / "zip.test.gz")
        )
        monkeypatch.setitem(NAMED, "usps", replace(NAMED["usps"], remotes=remotes))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_info_needs_no_files(store, tmp_path):
    info = store.info(" MNIST")
    assert (info.name, info.shape, info.fingerprint) == ("mnist", [1, 28, 28], None)
    assert [i.name for i in store.all()] == ["digits", "usps", "mnist", "fashion-mnist", "coil20"]
    assert not (tmp_path / "home").exists()
    with pytest.raises(UnknownDataset, match="did you mean 'fashion-mnist'"):
        store.info("fashion_mnist")


def test_digits_is_as_promised(store):
    promised, info = store.info("digits"), store.fetch("digits")
    assert replace(info, fingerprint=None) == promised
    assert store.load(info.fingerprint).train.images.max() == 1
    assert store.info("digits") == info


def test_download_reports_progress_and_happens_once(store, mirror):
    seen = []
    info = store.fetch("usps", lambda *step: seen.append(step))
    size = (mirror / "zip.test.gz").stat().st_size
    assert info.sizes == {"train": 21, "test": 9}
    assert seen[-1] == ("zip.test.gz", size, size)
    shutil.rmtree(mirror)
    assert store.fetch("usps") == info


def test_a_wrong_checksum_is_refused_and_the_error_says_what_to_put_where(mirror, tmp_path):
    write_usps(mirror, seed=1)
    with pytest.raises(DataError, match="wrong checksum") as caught:
        DataStore(tmp_path / "home", tmp_path / "data").fetch("usps")
    assert f"put zip.train.gz, zip.test.gz in {tmp_path}/data/usps" in str(caught.value)
    assert not list((tmp_path / "home/datasets").iterdir())


def test_changed_files_are_noticed_and_old_sweeps_keep_their_data(tmp_path):
    store = DataStore(tmp_path / "home", tmp_path)
    write_usps(tmp_path / "usps")
    first = store.fetch("usps")
    copy = next((tmp_path / "home").rglob("*.npz"))
    written, images = copy.stat().st_ino, store.load(first.fingerprint).train.images
    assert store.fetch("usps") == first
    assert copy.stat().st_ino == written
    write_usps(tmp_path / "usps", seed=1)
    assert store.fetch("usps").fingerprint != first.fingerprint
    assert np.array_equal(store.load(first.fingerprint).train.images, images)
    (tmp_path / "usps/zip.test.gz").unlink()
    with pytest.raises(DataError, match=r"lacks zip\.test\.gz"):
        store.fetch("usps")


def test_coil20_from_its_zip(tmp_path):
    small = np.random.default_rng(0).integers(0, 256, (30, 32, 32), dtype=np.uint8)
    large = small.repeat(4, axis=1).repeat(4, axis=2)
    members = {f"coil-20-proc/obj{LABELS[i] + 1}__{i}.png": picture(large[i]) for i in range(30)}
    (tmp_path / "coil20").mkdir()
    (tmp_path / "coil20/coil-20-proc.zip").write_bytes(zipped(members))
    store = DataStore(tmp_path / "home", tmp_path)
    assert_holds(store.load(store.fetch("coil20").fingerprint), small, LABELS + 1)


def test_coil20_from_its_matlab_file(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 32, 32), dtype=np.uint8)
    by_column = images.swapaxes(1, 2).reshape(30, -1) / 255
    (tmp_path / "coil20").mkdir()
    (tmp_path / "coil20/COIL20.mat").write_bytes(mat(fea=by_column, gnd=LABELS + 1))
    store = DataStore(tmp_path / "home", tmp_path)
    assert_holds(store.load(store.fetch("coil20").fingerprint), images, LABELS + 1)


def test_mnist_from_its_four_files(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 28, 28), dtype=np.uint8)
    (folder := tmp_path / "mnist").mkdir()
    for split, rows in {"train": slice(28), "t10k": slice(28, 30)}.items():
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images[rows])))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(idx(LABELS[rows]))
    store = DataStore(tmp_path / "home", tmp_path)
    assert store.fetch("mnist").sizes == {"train": 28, "test": 2}
    assert_holds(store.load(store.fetch("mnist").fingerprint), images)
    (folder / "t10k-images-idx3-ubyte.gz").write_bytes(idx(IMAGES[28:]))
    with pytest.raises(DataError, match=r"t10k-images.*28x28"):
        store.fetch("mnist")


def test_an_empty_usps_file_is_refused(tmp_path):
    write_usps(tmp_path / "usps")
    (tmp_path / "usps/zip.test.gz").write_bytes(gzip.compress(b""))
    with pytest.raises(DataError, match=r"zip\.test\.gz"), pytest.warns(UserWarning):
        DataStore(tmp_path / "home", tmp_path).fetch("usps")


def test_a_name_keeps_its_data_unless_replaced(store, tmp_path):
    (tmp_path / "a").write_text(CSV)
    (tmp_path / "b").write_text(table(ROWS[3:]))
    first = store.add("Mine", [tmp_path / "a"])
    assert store.add("mine", [tmp_path / "a"]) == store.fetch("MINE") == first
    with pytest.raises(NameTaken, match="replace"):
        store.add("mine", [tmp_path / "b"])
    assert len(list((tmp_path / "home").rglob("*.npz"))) == 1
    assert store.add("mine", [tmp_path / "b"], replace=True) == store.info("mine") != first
    assert_holds(store.load(first.fingerprint))
    with pytest.raises(NameTaken, match="built-in"):
        store.add("usps", [tmp_path / "a"], replace=True)


def test_only_one_of_several_racing_adds_gets_the_name(tmp_path):
    def attempt(i):
        (tmp_path / str(i)).write_text(table(ROWS[i:]))
        try:
            return DataStore(tmp_path).add("mine", [tmp_path / str(i)])
        except NameTaken:
            return None

    with ThreadPoolExecutor(6) as pool:
        assert list(filter(None, pool.map(attempt, range(6)))) == [DataStore(tmp_path).info("mine")]


@pytest.mark.parametrize("name", ["../a", "/a", "a/b", "", ".", "a" * 65, "a\0"])
def test_a_name_is_never_a_path(store, tmp_path, name):
    (tmp_path / "a").write_text(CSV)
    with pytest.raises(DataError, match="cannot name a data set"):
        store.add(name, [tmp_path / "a"])
    for call in (store.info, store.fetch, store.load, store.contact_sheet):
        with pytest.raises(UnknownDataset):
            call(name)


def test_the_fingerprint_sees_one_pixel_one_label_and_the_split(add):
    pixel, label = IMAGES.copy(), LABELS.copy()
    pixel[7, 1, 1] ^= 1
    label[[0, 1]] = 1, 0
    forms = [
        npz(x=IMAGES, y=LABELS),
        npz(x=pixel, y=LABELS),
        npz(x=IMAGES, y=label),
        npz(x=IMAGES, y=LABELS + 1),
        npz(x_train=IMAGES[6:], y_train=LABELS[6:], x_test=IMAGES[:6], y_test=LABELS[:6]),
    ]
    assert len({add(form).info.fingerprint for form in forms}) == len(forms)


def test_newer_or_damaged_storage_is_refused(add, store, tmp_path):
    info = add(CSV).info
    record, copy = (next((tmp_path / "home").rglob(end)) for end in ("*.json", "*.npz"))
    record.write_text(json.dumps({"version": 2}))
    with pytest.raises(DataError, match="newer depthsweep"):
        store.info(info.name)
    copy.write_bytes(copy.read_bytes()[:-99])
    with pytest.raises(DataError, match="damaged"):
        store.load(info.fingerprint)


def test_the_contact_sheet_shows_images_upright(add, store):
    from PIL import Image

    data = add(CSV)
    tile = Image.open(store.contact_sheet(data.info.name)).crop(
        (MARGIN, GAP, MARGIN + CELL, GAP + CELL)
    )
    first = data.train.images[data.train.labels == 0][0, 0]
    assert np.array_equal(np.asarray(tile)[6::13, 6::13, 0], first)


def test_importing_the_store_is_light():
    code = "import sys, depthsweep.trainers.data.store; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "scipy", "h5py", "PIL", "sklearn"} & set(loaded)
