"""Preparation keeps what a picture shows."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bitmill
from bitmill.data.cache import data_home
from bitmill.data.images import CPU, Crop, Sampling
from bitmill.lowbit.packed import read_packed
from support.experiments import train
from support.photos import NO_LOADER, load_folder, pixels_of, save, write_photo_set

PROBE = {"recipe": "logistic-probe", "model": "cnn"}


def stripe(kind, rng):
    """Upright for one class, and lying for the other."""
    mask, start = np.zeros((32, 32), bool), rng.integers(12, 16)
    mask[6:26, start : start + 5] = True
    mask[rng.integers(6, 26, 3), rng.integers(6, 26, 3)] = True  # Specks, so that no two are copies.
    return mask.T if kind else mask


def white_ink(kind, rng):
    ink = rng.integers(250, 256, (32, 32, 3))
    return np.dstack([ink, 255 * stripe(kind, rng)]).astype(np.uint8)


def narrow_values(kind, rng):
    values = 29_300 + 80 * stripe(kind, rng) + rng.integers(0, 10, (32, 32))
    values[0, 0] = 65_535  # A hot pixel.
    return values.astype(np.uint16)


def at_one_end(kind, rng, noise=3):
    pixels = rng.integers(100, 100 + noise, (32, 96, 3))
    pixels[4:28, 2:22] = np.eye(3)[kind] * 255
    return pixels.astype(np.uint8)


def busy_and_long(kind, rng):
    return at_one_end(kind, rng, noise=120)


def write(draw, root="photos"):
    rng = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for number in range(12):
            save(f"{root}/{split}/{'ab'[number % 2]}/{number}.png", Image.fromarray(draw(number % 2, rng)))
    return {"name": "folder", "root": root, "image_size": 16, "loader_workers": 0}


@pytest.mark.parametrize(
    ("draw", "key", "chosen", "usual"),
    [
        (white_ink, "background", "grey", "white"),
        (narrow_values, "value_range", [29_300, 29_389], "full"),
        (at_one_end, "view", "whole", "centre"),
    ],
)
def test_pictures_keep_their_content_or_are_named(draw, key, chosen, usual):
    data = write(draw)
    kept, blank = (train(data=data | given, **PROBE) for given in ({}, {key: usual}))
    assert kept["metrics"]["test/top1"] == 100 and not kept["warnings"]
    assert kept["settings"][f"data.{key}"] == chosen and kept["id"] != blank["id"]
    assert "36 of 36 pictures are nearly blank" in blank["warnings"][0]
    assert "photos/train/a/0.png" in blank["warnings"][0] and f"data.{key}" in blank["warnings"][0]

    bitmill.export(kept["run_dir"], "model.safetensors")
    assert read_packed("model.safetensors").about["data"][key] == chosen
    answers = bitmill.load("model.safetensors").predict("photos/test")
    assert all(each["class"] == Path(each["image"]).parent.name for each in answers)
    scores = bitmill.evaluate("model.safetensors", ["data=folder", "data.root=photos/test", NO_LOADER])
    assert scores["test/loss"] == pytest.approx(kept["metrics"]["test/loss"], abs=1e-4)


def test_other_pictures_are_scored_as_the_run_prepared_its_own(caplog):
    run = train(data=write(lambda *given: white_ink(*given) // np.uint8([8, 8, 8, 1]), "dark"), **PROBE)
    write(white_ink)
    assert bitmill.evaluate(run["run_dir"], {"data.root": "photos"})["test/top1"] == 50
    bitmill.load(run["run_dir"]).predict(["dark/test/a/0.png", "photos/test/a/0.png"])
    assert caplog.messages[-1].startswith("photos/test/a/0.png is nearly blank")
    assert "dark/test/a/0.png" not in caplog.text


def test_ordinary_pictures_leave_ids_and_exports_alone():
    data = write_photo_set()
    usual = {"view": "centre", "background": "white", "value_range": "full"}
    run = train(data=data, **PROBE)
    assert run["id"] == train(data=data | usual, **PROBE)["id"]
    bitmill.export(run["run_dir"], "model.safetensors")
    header = read_packed("model.safetensors").about
    assert not {"view", "background"} & {*header["data"], *header["settings"]["data"]}


def test_init_shows_long_pictures_whole_and_students_follow():
    data = write(busy_and_long)
    assert bitmill.init("photos", "my.yaml", scratch=True)["settings"]["data"]["view"] == "whole"
    assert "data.view=whole" in train(data=data, **PROBE)["warnings"][0]
    whole = train(data=data | {"view": "whole"}, model="cnn", batch_size=4, epochs=1)
    for key in ("init_from", "teacher"):
        follower = train(data=data, model="cnn", batch_size=4, epochs=1, **{key: whole["run_dir"]})
        assert follower["settings"]["data.view"] == "whole"


def test_crops_and_the_cache_reach_the_ends_of_a_whole_picture():
    write(busy_and_long)
    files, cached = (load_folder(view="whole", cache=cache).train for cache in (False, True))
    assert torch.equal(pixels_of(files), pixels_of(cached))
    for split in (files, cached):
        [crops] = split.views(np.arange(12), Sampling(crops=(Crop(1, 0.9),)), CPU)
        assert crops[:, :2, 8, 1].argmax(1).tolist() == split.labels.tolist()
        assert crops[:, 2, 8, 1].max() < 80


def test_a_damaged_cache_of_pixels_is_mended():
    write_photo_set()
    expected = pixels_of(load_folder(cache=True).train)
    [file] = data_home().glob("cache/*.pixels")
    content = file.read_bytes()
    file.write_bytes(bytes(5000) + content[5000:])
    assert torch.equal(pixels_of(load_folder(cache=True).train), expected)
    assert file.read_bytes() == content
