"""Decoding in other processes, and the decoded cache."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from bitmill import InputError
from bitmill.data.augmentation.augment import Augment
from bitmill.data.cache import data_home
from bitmill.data.loader import Loader
from bitmill.data.pictures import inspection, stores
from support.experiments import outcome, train, write
from support.photos import load_folder, picture, pixels_of, save, write_photo_set


def cache_files():
    return list(data_home().glob("cache/*.pixels"))


@pytest.mark.parametrize(
    ("recipe", "cache"),
    [("supervised", False), ({"name": "simsiam", "dim": 8}, True)],
    ids=["labels", "views"],
)
def test_loader_workers_and_a_resume_change_no_bit(recipe, cache):
    data = write_photo_set() | {"cache": cache}
    if recipe == "supervised":
        data["augment"] = {"auto_augment": "imagenet"}
    settings, before = {"recipe": recipe, "batch_size": 6, "epochs": 2}, set(psutil.Process().children())
    train(data=data | {"loader_workers": 2}, stop_after_steps=5, **settings)
    resumed = train(data=data | {"loader_workers": None}, **settings)
    assert outcome(resumed) == outcome(train(out="whole", data=data | {"loader_workers": 0}, **settings))
    assert set(psutil.Process().children()) <= before


def test_photos_train_alike_on_two_workers(pool):
    data = write_photo_set() | {"cache": True}
    settings = {"data": data, "batch_size": 6, "exchange": {"name": "parameter-server", "users": 2}}
    assert outcome(pool.train(2, **settings)) == outcome(train(out="alone", **settings))


def test_a_samples_augmentation_ignores_its_batch():
    write_photo_set()
    split, sampling = load_folder().train, Augment(min_area=0.1, crop_padding=1, flip=True).sampling(1)
    [[whole], [single]] = Loader([split], 0).batches(split, [[np.arange(24)], [np.array([5])]], sampling)
    assert torch.equal(whole.images[5], single.images[0])
    assert not torch.equal(whole.images, pixels_of(split))


def test_the_cache_is_built_once_and_again_when_a_file_changes(monkeypatch):
    write_photo_set()
    first = load_folder(cache=True)
    assert torch.equal(pixels_of(first.val), pixels_of(load_folder().val))
    assert torch.equal(pixels_of(pickle.loads(pickle.dumps(first.val))), pixels_of(first.val))
    with monkeypatch.context() as patch:
        patch.delattr(inspection, "decode_for"), patch.delattr(stores, "decode_for")
        assert torch.equal(pixels_of(load_folder(cache=True).train), pixels_of(first.train))

    [old] = cache_files()
    save("photos/val/a/0.jpg", picture(0, (30, 30, 30)))
    assert pixels_of(load_folder(cache=True).val)[0].float().mean() < 40
    [new] = cache_files()
    assert new != old
    os.truncate(new, 10)
    assert pixels_of(load_folder(cache=True).val)[0].float().mean() < 40


def test_only_the_decoded_cache_needs_a_writable_folder(monkeypatch):
    write_photo_set()
    monkeypatch.setenv("BITMILL_DATA", str(write("a file", "").absolute() / "below"))
    assert len(load_folder().train) == 24
    with pytest.raises(InputError, match=r"data\.cache: cannot write"):
        load_folder(cache=True)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_image_that_goes_bad_later_is_named(workers):
    write_photo_set()
    split = load_folder().train
    Path("photos/train/a/1.jpg").write_bytes(b"")
    with Loader([split], workers) as loader, pytest.raises(InputError, match=r"1\.jpg .* has changed since"):
        list(loader.batches(split, [[np.arange(4)]]))


def test_digits_and_a_folder_that_was_checked_before_need_no_slow_library():
    write_photo_set()
    load_folder()
    script = """
import pathlib, sys
from bitmill.data.registry import SOURCES
SOURCES.find("digits")().load()
SOURCES.find("folder")(root=pathlib.Path("photos").absolute(), image_size=16).load()
print(*sys.modules)
"""
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "torch" in imported
    assert not imported & {"numba", "sklearn", "scipy", "pandas", "pyarrow", "torchvision"}
