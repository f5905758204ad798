import functools
import gzip
import hashlib
import http.server
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from sklearn.datasets import load_digits

from bitmill import InputError
from bitmill.data.arrays import mnist
from bitmill.data.arrays.digits import Digits
from bitmill.data.arrays.mnist import FashionMnist, Mnist
from support.experiments import idx_bytes, write_idx_set


def load(root, source=Mnist, **settings):
    return source(root=Path(root).absolute(), **{"val_size": 10} | settings).load()


def rows(split):
    return {image.numpy().tobytes() for image in split.images}


def test_digits_are_scikit_learns():
    splits = Digits().read()
    train, test = splits.train, splits.test
    pixels, labels = load_digits(return_X_y=True)
    assert np.array_equal(torch.cat([train.labels, test.labels]), labels)
    assert np.abs(torch.cat([train.images, test.images]).flatten(1).numpy() / 255 - pixels / 16).max() < 0.002


def test_splits_are_disjoint_stratified_and_nested():
    whole, part = Digits().load(), Digits(train_size=100).load()
    assert (len(whole.train), len(whole.val), len(whole.test)) == (1237, 200, 360)
    assert not rows(whole.train) & rows(whole.val)
    assert rows(part.train) < rows(whole.train)
    assert rows(part.val) == rows(whole.val)
    assert set(whole.val.labels.bincount().tolist()) <= {19, 20, 21}
    assert set(part.train.labels.bincount().tolist()) <= {9, 10, 11}


def test_no_held_out_images_means_validating_on_test():
    data = Digits(val_size=0).load()
    assert data.validates_on_test
    assert (len(data.train), len(data.val)) == (1437, 360)


def test_normalization_is_the_training_splits_own():
    data = Digits(train_size=50, image_size=12).load()
    normalized = data.normalization(data.train.images)
    assert data.image_shape == (1, 12, 12) == tuple(data.val.images.shape[1:])
    assert normalized.mean().item() == pytest.approx(0, abs=1e-5)
    assert normalized.std(correction=0).item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "key"), [({"val_size": 1437}, "val_size"), ({"train_size": 1238}, "train_size")]
)
def test_impossible_sizes_are_refused(settings, key):
    with pytest.raises(InputError, match=f"data.{key}"):
        Digits(**settings).load()


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("layout", ["", "MNIST/raw", "raw", "MNIST"])
def test_every_layout_gives_the_same_data(layout, compress):
    arrays = write_idx_set(Path("mes données", layout), compress)
    write_idx_set("reference")
    data = load("mes données")
    assert np.array_equal(data.test.images[:, 0], arrays["t10k-images-idx3-ubyte"])
    assert np.array_equal(data.test.labels, arrays["t10k-labels-idx1-ubyte"])
    assert data.fingerprint == load("reference").fingerprint


def test_files_are_known_by_content_and_by_their_unzipped_names():
    write_idx_set("a", compress=False)
    expected = load("a").fingerprint
    Path("a/train-images-idx3-ubyte").rename("a/train-images.idx3-ubyte")
    Path("a/t10k-images-idx3-ubyte").rename("a/t10k-images-idx3-ubyte.gz")
    assert load("a").fingerprint == expected


def test_changed_files_change_the_fingerprint():
    write_idx_set("a", seed=0)
    before = load("a").fingerprint
    write_idx_set("a", seed=1, compress=False)
    assert load("a").fingerprint != before


@pytest.mark.parametrize(
    ("name", "content", "part"),
    [
        (
            "train-images-idx3",
            gzip.compress(idx_bytes(np.ones((60, 28, 28), np.uint8)))[:-20],
            "cannot be read",
        ),
        ("train-images-idx3", idx_bytes(np.ones((60, 28, 28), np.uint8))[:-1], "its header promises"),
        ("train-images-idx3", b"<html>Forbidden</html>", "is not an IDX file of images"),
        ("train-images-idx3", idx_bytes(np.ones((60, 8, 8), np.uint8)), "differ in size"),
        ("train-labels-idx1", idx_bytes(np.ones(59, np.uint8)), "59 labels"),
        ("train-labels-idx1", idx_bytes(np.full(60, 10, np.uint8)), "has the label 10"),
        ("train-labels-idx1", None, "lacks train-labels-idx1-ubyte"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_named(name, content, part):
    write_idx_set("a")
    file = Path(f"a/{name}-ubyte.gz")
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(InputError, match=part) as caught:
        load("a")
    assert name in str(caught.value)


def test_one_set_is_not_taken_for_the_other(monkeypatch):
    labels = write_idx_set("a")["t10k-labels-idx1-ubyte"]
    monkeypatch.setitem(mnist._NAME_BY_TEST_LABELS_SHA256, hashlib.sha256(labels).hexdigest()[:16], "mnist")
    assert len(load("a").test) == 20
    with pytest.raises(InputError, match="holds mnist, not fashion-mnist"):
        load("a", FashionMnist)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on the loopback address, in place of MNIST's mirrors. Its first address has nothing."""
    served = tmp_path / "served"
    write_idx_set(served)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        resources = [(file.name, hashlib.md5(file.read_bytes()).hexdigest()) for file in served.iterdir()]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [url + "gone/", url])
        monkeypatch.setattr(torchvision.datasets.MNIST, "resources", resources)
        yield served
        server.shutdown()


def test_absent_files_are_downloaded_to_the_default_folder(mirror, monkeypatch):
    monkeypatch.setenv("BITMILL_DATA", str(Path("cache").absolute()))
    assert Mnist(val_size=10).load().fingerprint == load(mirror).fingerprint
    assert len(list(Path("cache/MNIST/raw").iterdir())) == 4


def test_a_spoiled_download_leaves_no_file_and_is_taken_up_again(mirror):
    file = mirror / "t10k-labels-idx1-ubyte.gz"
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    with pytest.raises(InputError, match="checksum is wrong"):
        load("a")
    assert not list(Path("a/MNIST/raw").glob("*t10k-labels*"))
    file.write_bytes(whole)
    assert len(load("a").test) == 20
