"""Writes `reference-runs.json`: python write_reference_runs.py

Run it only after adding a case, or after raising a revision. No other run's entry may change.
"""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch

import bitmill

FILE = Path(__file__).absolute().with_name("reference-runs.json")
DIGITS = {"name": "digits", "train_size": 48, "val_size": 20}
BASE = {
    "data": DIGITS,
    "model": "fcn",
    "optimizer": {"name": "sgd", "lr": 0.05},
    "epochs": 2,
    "batch_size": 24,
    "threads": 1,
    "device": "cpu",
}
STARTED = {"init_from": "base.yaml"}
FEW_LABELS = {"data": DIGITS | {"label_budget": 24}}
QUANTIZED = {"name": "quantized", "calibration_batches": 1}


def exchange(name, compressor, **more):
    return {"exchange": {"name": name, "users": 3, "compressor": compressor} | more}


# Under GPTQ, one weight that a CPU tips onto another level moves all the later ones.
NEAREST = {"name": "post-training", "calibration_images": 32, "rounding": "nearest", "activation_bits": 8}
CASES = {
    "supervised": {"model": "cnn", "data": DIGITS | {"augment": {"crop_padding": 1, "flip": True}}},
    "mixup": {"recipe": {"name": "supervised", "mixup": 0.2, "label_smoothing": 0.1}, "optimizer": "adamw"},
    "binarized": {"recipe": {"name": "binarized", "scale": True}},
    "binarized as low_bit": {"low_bit": {"name": "binarized", "scale": True}},
    "quantized": {"recipe": QUANTIZED},
    "quantized as low_bit": {"low_bit": QUANTIZED},
    "post-training": STARTED | {"recipe": NEAREST},
    "simsiam": {"recipe": {"name": "simsiam", "dim": 32}},
    "fixmatch": FEW_LABELS | {"recipe": {"name": "fixmatch", "unlabelled_ratio": 1, "threshold": "adaptive"}},
    "linear-probe": STARTED | {"recipe": "linear-probe"},
    "logistic-probe": STARTED | {"recipe": "logistic-probe"},
    "label-propagation": STARTED | FEW_LABELS | {"recipe": "label-propagation"},
    "teacher": {"teacher": "base.yaml", "seed": 1},
    "allreduce": {"exchange": {"name": "allreduce", "users": 3, "partition": "dirichlet"}},
    "parameter-server": exchange("parameter-server", "powersgd"),
    "ring": exchange("ring", "topk", error_feedback=True),
    "federated": exchange("federated", "randomk", participation=0.7, server_optimizer="fedavgm"),
}


def measure(name):
    """Trains in the current folder. Each CPU rounds its own way, so a hash of the weights would not do."""
    Path("base.yaml").write_text(json.dumps(BASE))
    summary = bitmill.run(BASE | CASES[name], local=True)
    weights = torch.load(Path(summary["run_dir"], "checkpoints/last.pt"))["weights"]
    values = torch.cat(
        [each.flatten().double() for _, each in sorted(weights.items()) if torch.is_tensor(each)]
    )
    directions = np.random.RandomState(0).standard_normal((4, len(values)))  # Its stream is frozen.
    return {
        # An id that counts another run's weights differs with them.
        "id": None if CASES[name].keys() & {"init_from", "teacher"} else summary["id"],
        "model_bytes": summary["model_bytes"],
        "projections": (directions @ values.numpy()).round(6).tolist(),
    }


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        lines = [f"  {json.dumps(name)}: {json.dumps(measure(name))}" for name in CASES]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
