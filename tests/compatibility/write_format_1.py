"""Wrote `format-1`, with the release 37f598c checked out: python write_format_1.py FOLDER

What it has written is never written again.
"""

import json
import os
import sys
from pathlib import Path

import bitmill

NET = """from torch import nn


def build(num_classes):
    hidden = nn.Linear(64, 6), nn.BatchNorm1d(6), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(6, num_classes))
"""
BASE = {
    "data": {"name": "digits", "train_size": 100, "val_size": 50},
    "model": "net.py:build",
    "optimizer": {"name": "sgd", "lr": 0.05},
    "epochs": 3,
    "batch_size": 24,
    "threads": 1,
    "device": "cpu",
}
EXPERIMENTS = {
    "finished": {"recipe": {"name": "binarized", "order": "ascending"}},
    "quantized": {
        "recipe": {"name": "quantized", "calibration_batches": 2, "layer_bits": {"first": 4}},
        "data": {"name": "synthetic", "size": 100, "image_size": 4, "channels": 1, "classes": 3},
        "model": "fcn",
    },
    "stopped": {
        "exchange": {
            "name": "parameter-server",
            "users": 2,
            "compressor": "topk",
            "error_feedback": True,
            "bypass_size": 0,
        },
        "ema": 0.9,
    },
    "swept": {
        "sweep": {"space": {"optimizer.lr": [1e-4, 1e-3, 0.05]}, "seeds": 2, "early_stopping": "asha"},
    },
    "searched": {
        "epochs": 1,
        "sweep": {"space": {"optimizer.lr": {"log_uniform": [1e-3, 0.1]}}, "search": "optuna", "samples": 2},
    },
}


def main():
    os.chdir(sys.argv[1])
    Path("net.py").write_text(NET)
    for name, settings in EXPERIMENTS.items():
        Path(f"{name}.yaml").write_text(json.dumps(BASE | settings, indent=2) + "\n")
    for name in ("finished", "quantized"):
        bitmill.export(bitmill.run(f"{name}.yaml", local=True)["run_dir"], f"{name}.safetensors")
    bitmill.run("stopped.yaml", {"stop_after_steps": 6}, local=True)
    for name in ("swept", "searched"):
        bitmill.sweep(f"{name}.yaml", local=True)


if __name__ == "__main__":
    main()
