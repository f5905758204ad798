"""Wrote `format-2`, with the release 32fb2c1 checked out: python write_format_2.py FOLDER

What it has written is never written again.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import bitmill
from bitmill.config.grid import assignments_of, read_grid
from bitmill.config.sources import read_source, shipped_experiments
from bitmill.training.experiment import read_experiment

NET = """from torch import nn


def build(num_classes, in_channels):
    features = nn.Conv2d(in_channels, 8, 3), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(32, num_classes))
"""
BASE = {
    "data": {"name": "digits", "train_size": 100, "val_size": 50},
    "model": "net.py:build",
    "optimizer": {"name": "sgd", "lr": 0.05},
    "epochs": 3,
    "batch_size": 8,
    "threads": 1,
    "device": "cpu",
}
PHOTOS = {"name": "folder", "image_size": 8, "val_size": 6}


def post_training(bits):
    widths = {"bits": bits, "layer_bits": {"first": bits, "last": bits}, "calibration_images": 32}
    return {"name": "post-training"} | widths


EXPERIMENTS = {
    "photos": {"data": PHOTOS | {"root": "photos"}},
    "copied": {"data": PHOTOS | {"root": "copied"}},
    "rounded": {"data": PHOTOS | {"root": "photos"}, "init_from": "photos.yaml", "recipe": post_training(4)},
    "federated": {
        "exchange": {
            "name": "federated",
            "users": 4,
            "participation": 0.5,
            "compressor": "topk",
            "error_feedback": True,
            "bypass_size": 0,
        },
    },
    "minimized": {
        "minimize": {
            "within": 40,
            "seeds": 2,
            "search_seeds": 2,
            "ladder": {"4 bits": {"init_from": "baseline", "recipe": post_training(4)}},
        }
    },
}


def write_photos():
    """In `copied`, each of a third of them is there three times: twice byte for byte, and once as a JPEG."""
    random = np.random.default_rng(0)
    for number in range(36):
        blobs = random.integers(0, 160, (4, 4, 3)) + 4 * np.eye(3, dtype=int)[number % 2]
        photo = Image.fromarray(blobs.astype(np.uint8)).resize((24, 20), Image.Resampling.BICUBIC)
        file = Path("photos", "ab"[number % 2], f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        photo.save(file)
        if number < 12:
            (folder := Path("copied", file.parent.name)).mkdir(parents=True, exist_ok=True)
            for name in (file.name, f"{number} again.png"):
                shutil.copy(file, folder / name)
            photo.save(folder / f"{number}.jpg", quality=90)


def shipped_ids():
    ids = {}
    for name in shipped_experiments():
        source = read_source(name)
        points = grid.points() if (grid := read_grid(source)) else [()]
        ids[name] = [read_experiment(source, assignments_of(each))[0].id("data") for each in points]
    return ids


def main():
    os.chdir(sys.argv[1])
    write_photos()
    Path("net.py").write_text(NET)
    for name, settings in EXPERIMENTS.items():
        Path(f"{name}.yaml").write_text(json.dumps(BASE | settings, indent=2) + "\n")
    for name in ("photos", "copied"):
        bitmill.run(f"{name}.yaml", local=True)
    rounded = bitmill.run("rounded.yaml", local=True)["run_dir"]
    for ending in ("safetensors", "onnx"):
        bitmill.export(rounded, f"rounded.{ending}")
    bitmill.run("federated.yaml", {"stop_after_steps": 3}, local=True)
    bitmill.minimize("minimized.yaml", local=True)
    Path("shipped-ids.json").write_text(json.dumps(shipped_ids()) + "\n")
    for events in list(Path("runs").rglob("tensorboard")):
        shutil.rmtree(events)


if __name__ == "__main__":
    main()
