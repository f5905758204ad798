"""Small files in each set's real format. Where torchvision reads that format, it is the oracle."""

import hashlib
import os
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torchvision

from bitmill import InputError
from bitmill.data.arrays.cifar import Cifar10, Cifar100
from bitmill.data.arrays.stl10 import Stl10
from bitmill.data.arrays.svhn import Svhn
from bitmill.data.arrays.synthetic import Synthetic
from bitmill.data.photos.imagenet import Imagenet, Imagenette, TinyImagenet
from support.experiments import train, write
from support.photos import pixels_of, save, sizes_of, write_classes

SYNSETS = ("n01", "n02", "n03")


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def read(source, root="set", **settings):
    return source(root=Path(root).absolute(), **settings).read()


def write_cifar(source, root="set"):
    """Both layouts, in `root` and in `root-bin`."""
    (python, *batches, meta), (binary, *bins, names) = source.python_layout, source.binary_layout
    python, binary, prefix = Path(root, python), Path(f"{root}-bin", binary), source.label_prefix
    python.mkdir(parents=True), binary.mkdir(parents=True)
    classes = [f"kind{number}" for number in range(100 if prefix else 10)]
    (python / meta).write_bytes(pickle.dumps({f"{prefix}label_names": classes}, 2))
    (binary / names).write_text("\n".join(classes) + "\n\n")
    for count, (batch, bin_name) in enumerate(zip(batches, bins, strict=True), 20):
        pixels, labels = noise(count, 3072), noise(count, 1) % len(classes)
        content = {"data": pixels, f"{prefix}labels": labels[:, 0].tolist()}
        (python / batch).write_bytes(pickle.dumps(content, 2))
        np.hstack([labels // 5] * bool(prefix) + [labels, pixels]).tofile(binary / bin_name)


@pytest.fixture
def _any_checksum(monkeypatch):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    for dataset in (torchvision.datasets.SVHN, torchvision.datasets.STL10):
        monkeypatch.setattr(dataset, "_check_integrity", lambda _: True)


@pytest.mark.usefixtures("_any_checksum")
@pytest.mark.parametrize("source", [Cifar10, Cifar100])
def test_cifar_in_both_layouts(source):
    write_cifar(source)
    ours = read(source)
    for split, is_train in ((ours.train, True), (ours.test, False)):
        theirs = getattr(torchvision.datasets, source.name.upper())("set", is_train)
        assert np.array_equal(split.images.permute(0, 2, 3, 1), theirs.data)
        assert (split.labels.tolist(), list(ours.classes)) == (theirs.targets, theirs.classes)
    for root in ("set-bin", f"set/{source.python_layout[0]}"):
        assert (read(source, root).fingerprint, read(source, root).classes) == (
            ours.fingerprint,
            ours.classes,
        )


def test_a_cifar_pickle_cannot_run_code():
    class Intruder:
        def __reduce__(self):
            return os.mkdir, ("it ran",)

    write_cifar(Cifar10)
    Path("set/cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(Intruder()))
    with pytest.raises(InputError, match="test_batch is not a CIFAR file"):
        read(Cifar10)
    assert not Path("it ran").exists()


def test_an_archive_is_unpacked_and_a_cut_file_is_named():
    write_cifar(Cifar10, "whole")
    Path("set").mkdir()
    with tarfile.open("set/cifar-10-python.tar.gz", "w:gz") as archive:
        archive.add("whole/cifar-10-batches-py", "cifar-10-batches-py")
    assert read(Cifar10).fingerprint == read(Cifar10, "whole").fingerprint
    os.truncate("whole-bin/cifar-10-batches-bin/data_batch_2.bin", 5000)
    with pytest.raises(InputError, match=r"data_batch_2\.bin ends in the middle of an image"):
        read(Cifar10, "whole-bin")


@pytest.mark.usefixtures("_any_checksum")
def test_svhn_stores_zero_as_ten_and_is_never_mirrored():
    Path("set").mkdir()
    for split, count in (("train", 30), ("test", 20)):
        labels = (np.arange(count) % 10 + 1).astype(np.uint8)[:, None]
        scipy.io.savemat(f"set/{split}_32x32.mat", {"X": noise(32, 32, 3, count), "y": labels})
    ours, theirs = read(Svhn).train, torchvision.datasets.SVHN("set")
    assert np.array_equal(ours.images, theirs.data) and np.array_equal(ours.labels, theirs.labels)
    assert not Svhn().augment.flip


@pytest.mark.usefixtures("_any_checksum")
def test_stl10_is_stored_by_column():
    folder = Path("set/stl10_binary")
    folder.mkdir(parents=True)
    for split, count in (("train", 12), ("test", 10)):
        noise(count, 3 * 96 * 96).tofile(folder / f"{split}_X.bin")
        (np.arange(count) % 10 + 1).astype(np.uint8).tofile(folder / f"{split}_y.bin")
    ours, theirs = read(Stl10).train, torchvision.datasets.STL10("set")
    assert np.array_equal(ours.images, theirs.data) and np.array_equal(ours.labels, theirs.labels)


def test_tiny_imagenet():
    home = Path("set/tiny-imagenet-200")
    for synset in SYNSETS:
        save(home / "train" / synset / "images" / f"{synset}_0.JPEG")
        write(home / "train" / synset / f"{synset}_boxes.txt", f"{synset}_0.JPEG\t0\t0\t63\t63")
    for number in (0, 1, 10):
        save(home / "val" / "images" / f"val_{number}.JPEG")
    save(home / "test" / "images" / "test_0.JPEG")
    rows = ("val_10.JPEG\tn01", "val_0.JPEG\tn03", "val_1.JPEG\tn02")
    write(home / "val" / "val_annotations.txt", "".join(f"{row}\t0\t32\t44\t62\n" for row in rows))
    splits = read(TinyImagenet)
    assert (splits.classes, splits.val.labels.tolist(), splits.test) == (SYNSETS, [2, 1, 0], None)
    assert (splits.val.framing.shape, splits.val.framing.resize) == ((3, 64, 64), 64)


def write_devkit(folder):
    # Its class numbers are not in the synsets' order.
    synsets = np.array([(1, "n03"), (2, "n01"), (3, "n02")], [("ILSVRC2012_ID", int), ("WNID", object)])
    write(folder / "data" / "ILSVRC2012_validation_ground_truth.txt", "1\n3\n2\n")
    scipy.io.savemat(folder / "data" / "meta.mat", {"synsets": synsets})


@pytest.mark.parametrize("labels", ["kaggle", "devkit", "devkit archive", "list"])
def test_imagenets_flat_validation_folder(labels):
    home = Path("set/ILSVRC/Data/CLS-LOC" if labels == "kaggle" else "set")
    write_classes(home / "train", SYNSETS)
    names = [save(home / "val" / f"ILSVRC2012_val_{number:08}.JPEG").stem for number in (1, 2, 3)]
    with pytest.raises(InputError, match=r"is flat: .* LOC_val_solution\.csv"):
        read(Imagenet)
    pairs = list(zip(names, reversed(SYNSETS), strict=True))
    if labels == "kaggle":
        rows = "".join(f"{name},{synset} 1 2 3 4 \n" for name, synset in reversed(pairs))
        write("set/LOC_val_solution.csv", f"ImageId,PredictionString\n{rows}")
    elif labels == "list":
        write("set/val.txt", "".join(f"{name}.JPEG {synset}\n" for name, synset in pairs))
    elif labels == "devkit":
        write_devkit(Path("set/ILSVRC2012_devkit_t12"))
    else:
        write_devkit(Path("kit"))
        with tarfile.open("set/ILSVRC2012_devkit_t12.tar.gz", "w:gz") as archive:
            archive.add("kit", "ILSVRC2012_devkit_t12")
    assert read(Imagenet).val.labels.tolist() == [2, 1, 0]


def test_imagenette_is_downloaded_and_unpacked(monkeypatch):
    write_classes("made/train", SYNSETS), write_classes("made/val", SYNSETS, count=2)
    with tarfile.open("imagenette2.tgz", "w:gz") as archive:
        archive.add("made", "imagenette2")
    file = Path("imagenette2.tgz").absolute()
    published = file.as_uri(), hashlib.md5(file.read_bytes()).hexdigest()
    monkeypatch.setitem(torchvision.datasets.Imagenette._ARCHIVES, "full", published)
    data = Imagenette().load()
    assert (sizes_of(data), data.validates_on_test, data.image_shape) == ((12, 6, 6), True, (3, 224, 224))
    assert data.normalization.mean == (0.485, 0.456, 0.406)


def test_synthetic_has_any_size_in_little_memory():
    data = Synthetic(size=1_000_000, image_size=8, classes=7).load()
    assert (sizes_of(data), len(data.classes), len(data.train.images)) == ((990_000, 5000, 5000), 7, 64)
    assert pixels_of(data.val).shape == (5000, 3, 8, 8)


def test_colour_arrays_train():
    write_cifar(Cifar10)
    summary = train(data={"name": "cifar10", "root": "set", "val_size": 10}, model="cnn", epochs=1)
    assert (summary["steps"], summary["metrics"]["test/count"]) == (100 // 24, 25)
