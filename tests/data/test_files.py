"""Data whose files are edited, cut short, or downloaded by several workers at once."""

import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from torchvision import datasets

import fedpoison as fp
from fedpoison.data import CIFAR10, MNIST, Shakespeare, Table, images, shakespeare

PLAY = b"First Citizen:\nBefore we proceed any further, hear me speak.\n\nAll:\n" + (
    b"Speak, speak.\n" * 9 + b"Whiles thou art waking.\n"
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDPOISON_DATA", str(tmp_path))


def md5(content):
    return hashlib.md5(content).hexdigest()


def edit(path, old, new):
    """Keeps the size and the time of modification."""
    path, before = Path(path), Path(path).stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def at_once(work):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: work(), range(4)))


@pytest.fixture
def table():
    Path("t.csv").write_text("x,y\n" + "1,a\n2,b\n" * 6)
    return Table(path="t.csv", label="y", raw=True)


def test_an_edited_table_is_read_again(table):
    edit("t.csv", b"2,b", b"5,b")
    assert Table(path="t.csv", label="y", raw=True).inputs.ravel().tolist() == [1, 5] * 6


@pytest.mark.parametrize(
    "copy", [lambda t: t, lambda t: t.replace(), lambda t: pickle.loads(pickle.dumps(t))]
)
def test_a_table_follows_its_file_from_any_folder(table, copy, tmp_path, monkeypatch):
    table = copy(table)
    monkeypatch.chdir(tmp_path.parent)
    assert table.refreshed() is table
    edit(tmp_path / "t.csv", b"2,b", b"5,c")
    fresh = table.refreshed()
    assert (fresh.inputs.ravel().tolist(), fresh.class_names) == ([1, 5] * 6, ("a", "c"))
    assert fresh.describe() != table.describe()
    assert fresh.refreshed() is fresh


def test_a_table_keeps_what_replace_gave_it(table):
    tested = table.replace(test_inputs=[[9.0]], test_labels=[1])
    own = table.replace(labels=1 - table.labels)
    edit("t.csv", b"2,b", b"5,b")
    assert (tested.refreshed().inputs.max(), tested.refreshed().test_inputs.item()) == (5, 9)
    assert own.refreshed() is own


def test_a_table_outlives_its_file(table):
    Path("t.csv").unlink()
    assert table.refreshed() is table


@pytest.fixture
def fetched(monkeypatch):
    """Stands in for the server of the play, and lists the requests."""
    requests = []

    def serve(url, timeout):
        requests.append(url)
        return io.BytesIO(PLAY)

    monkeypatch.setattr(shakespeare, "urlopen", serve)
    monkeypatch.setattr(shakespeare, "_MD5", md5(PLAY))
    return requests


def said(data=None):
    return (data or Shakespeare(min_characters=1)).speeches()["All"]


@pytest.mark.parametrize("cut", [0, 9, 100])
def test_a_play_that_was_cut_short_is_downloaded_once(fetched, cut):
    Path("shakespeare").mkdir()
    Path("shakespeare/input.txt").write_bytes(PLAY[:cut])
    assert at_once(said) == [PLAY.decode().partition("All:\n")[2]] * 4
    assert len(fetched) == 1


def test_an_edited_play_is_read_again_and_is_other_data(fetched):
    data = Shakespeare(min_characters=1)
    assert data.describe() == {"name": "shakespeare", "length": 80, "min_characters": 1}
    edit("shakespeare/input.txt", b"Speak", b"Quiet")
    assert said().startswith("Quiet")
    assert said(data.refreshed()).startswith("Quiet")
    assert data.refreshed().describe() != data.describe()
    assert len(fetched) == 1


@pytest.fixture
def served(monkeypatch):
    """Stands in for torchvision's servers: the files by name, and the requests for them."""
    files, requests = {}, []

    def serve(url, path):
        requests.append(url)
        time.sleep(0.02)  # lets the other workers start
        Path(path).write_bytes(files[url.rpartition("/")[2]])

    monkeypatch.setattr(datasets.utils, "_urlretrieve", serve)
    monkeypatch.setattr(datasets.utils, "_get_redirect_url", lambda url, max_hops: url)
    return files, requests


@pytest.fixture
def digits(served, monkeypatch):
    """An MNIST of two white images, both of a 7."""
    pixels = struct.pack(">4i", 2051, 2, 28, 28) + b"\xff" * 2 * 784
    labels = struct.pack(">2i", 2049, 2) + b"\7\7"
    raw = {name: pixels if "images" in name else labels for name in images._IDX_BYTES}
    files, _ = served
    files |= {f"{name}.gz": gzip.compress(content) for name, content in raw.items()}
    monkeypatch.setattr(datasets.MNIST, "resources", [(n, md5(c)) for n, c in files.items()])
    monkeypatch.setattr(images, "_IDX_BYTES", {name: len(raw[name]) for name in raw})
    return MNIST(size=2)


def test_workers_share_one_download_of_images(digits, served):
    assert at_once(lambda: digits.load(0).test.labels.tolist()) == [[7, 7]] * 4
    assert len(served[1]) == 4


@pytest.mark.parametrize("cut", [[""], ["", ".gz"]])
def test_images_that_were_cut_short_are_mended(digits, served, cut):
    digits.prepare()
    for suffix in cut:
        os.truncate(f"MNIST/raw/train-images-idx3-ubyte{suffix}", 20)
    np.testing.assert_array_equal(digits.load(0).train.inputs, np.ones((2, 784)))
    assert len(served[1]) == 4 + (".gz" in cut)


def test_edited_images_are_read_again_and_are_other_data(digits):
    digits.load(0)
    before = digits.describe()
    edit("MNIST/raw/t10k-labels-idx1-ubyte", b"\7\7", b"\7\3")
    assert digits.load(0).test.labels.tolist() == [7, 3]
    assert digits.describe() != before


def test_workers_share_one_download_of_cifar_and_mend_it(served, monkeypatch):
    batch = pickle.dumps({"data": np.zeros((1, 3072), np.uint8), "labels": [4], "label_names": []})
    with tarfile.open("served.tgz", "w:gz") as archive:
        Path("batch").write_bytes(batch)
        archive.add("batch", "cifar-10-batches-py/batch")
    files, requests = served
    files["cifar-10-python.tar.gz"] = Path("served.tgz").read_bytes()
    for name, value in {
        "tgz_md5": md5(Path("served.tgz").read_bytes()),
        "train_list": [["batch", md5(batch)]],
        "test_list": [["batch", md5(batch)]],
        "meta": {"filename": "batch", "key": "label_names", "md5": md5(batch)},
    }.items():
        monkeypatch.setattr(datasets.CIFAR10, name, value)
    assert at_once(lambda: CIFAR10(size=1).load(0).test.labels.item()) == [4] * 4
    assert len(requests) == 1
    os.truncate("cifar-10-batches-py/batch", 20)
    assert CIFAR10(size=1).load(0).test.labels.item() == 4


def test_a_run_on_a_user_s_own_play_can_be_opened(fetched, cli):
    Path("shakespeare").mkdir()
    Path("shakespeare/input.txt").write_bytes(PLAY.replace(b"First", b"Third"))
    Path("s.toml").write_text(
        'data = "shakespeare(length=4, min_characters=1)"\nmodel = "char-lstm(width=4)"\n'
        "sources = 2\nrounds = 1\n"
    )
    assert cli("run", "s.toml", "--out", "out", "--jobs", 1).exit_code == 0
    assert fp.load("out").result(0).module() is not None
