"""Tiny experiments, and reading what they leave."""

import gzip
import struct
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import bitmill
from bitmill.compression.registry import CODECS
from bitmill.config.sources import read_source
from bitmill.exchanges.exchange import LocalServer
from bitmill.exchanges.group import WorkerGroup
from bitmill.exchanges.registry import EXCHANGES
from bitmill.experiment.reading import read_experiment
from bitmill.recipes.registry import RECIPES
from bitmill.runs.checkpoints import load_checkpoint
from bitmill.runs.folder import RunFolder
from bitmill.training.replicas.replica import Replica

# Four steps an epoch, and four epochs: enough to binarize the four layers of `cnn`.
TINY = {
    "name": "tiny",
    "data": {"name": "digits", "train_size": 100, "val_size": 50},
    "model": "fcn",
    "optimizer": {"name": "sgd", "lr": 0.05},
    "epochs": 4,
    "batch_size": 24,
    "threads": 1,
    "device": "cpu",
}
TIMINGS = ("seconds", "_per_s", "_ms")

DROPOUT_NET = """
    import random
    import numpy as np
    from torch import nn

    class Noisy(nn.Module):
        def forward(self, x):
            return x + 0.1 * (random.random() + np.random.rand()) if self.training else x

    def build(num_classes, width=32):
        layers = [nn.Flatten(), Noisy(), nn.LazyLinear(width), nn.BatchNorm1d(width), nn.ReLU()]
        return nn.Sequential(*layers, nn.Dropout(0.5), nn.Linear(width, num_classes))
"""


CODEC_PLUGIN = """
    import numpy as np

    class Threshold:
        def __init__(self, share=0.1):
            self.share = share

        def encode(self, gradient, key):
            least = self.share * np.abs(gradient).max() * np.random.default_rng(key).uniform(0.9, 1)
            kept = np.flatnonzero(np.abs(gradient) > least)
            return kept.astype("<u4").tobytes() + gradient[kept].tobytes()

        def decode(self, payload, size):
            places, values = np.frombuffer(payload, "<u4").reshape(2, -1)
            gradient = np.zeros(size, np.float32)
            gradient[places] = values.view("<f4")
            return gradient
"""


def every_exchange(users, compressed_only=False):
    """Each registered exchange, with each registered compressor if it takes one."""
    for name, exchange in EXCHANGES.components.items():
        if name == "federated":  # Its steps are rounds, so it has tests of its own.
            continue
        if "compressor" not in exchange.model_fields:
            yield from [] if compressed_only else [{"name": name, "users": users}]
            continue
        for codec in CODECS.components:
            # These are refused, as is error feedback around terngrad.
            if name != "ring" or codec not in ("powersgd", "randomk", "terngrad"):
                more = {"two_phase": True} if name == "parameter-server" else {}
                yield {
                    "name": name,
                    "users": users,
                    "compressor": codec,
                    "error_feedback": codec != "terngrad",
                } | more


def exchange_id(exchange):
    return f"{exchange['name']}-{exchange.get('compressor', '')}".rstrip("-")


def pairs(first, second):
    """Each of both at least once, in about as many pairs as the longer has members."""
    first, second = list(first), list(second)
    return [
        (first[place % len(first)], second[place % len(second)])
        for place in range(max(len(first), len(second)))
    ]


def small_recipe(name):
    return {"name": name} | {
        "simsiam": {"dim": 32},
        "quantized": {"calibration_batches": 2},
        "fixmatch": {"unlabelled_ratio": 1, "threshold": "adaptive", "threshold_momentum": 0.9},
    }.get(name, {})


def train(out="runs", **settings):
    return bitmill.run(TINY | settings, out=out, local=True)


def settings_of(experiment, overrides=()):
    return read_experiment(read_source(experiment, overrides))[0]


TRAINING_RECIPES = [
    name for name in RECIPES.components if settings_of(TINY | {"recipe": name}).uses("optimizer")
]


def replica(data=None, **settings):
    experiment = settings_of(TINY | settings)
    return Replica(experiment, data or experiment.load_data(), WorkerGroup(), LocalServer())


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def folder_of(summary):
    return RunFolder(Path(summary["run_dir"]))


def checkpoint(summary, which="last"):
    return load_checkpoint(folder_of(summary).checkpoint_file(which))


def untimed(metrics):
    return {key: value for key, value in metrics.items() if not key.endswith(TIMINGS)}


def outcome(summary):
    """All that an exact run must reproduce."""
    assert summary["status"] == "finished", summary["error"]
    return {
        "id": summary["id"],
        "weights": summary["weights_sha256"],
        "lines": [untimed(line) for line in folder_of(summary).metrics()],
        "metrics": untimed(summary["metrics"]),
        "best": untimed(summary["best"] or {}),
    }


def assert_resumes_exactly(run, **settings):
    """Stops within the first epoch, within the second, and at the end of the third."""
    for more, steps in [(3, 3), (3, 6), (6, 12)]:
        paused = run(out="broken", stop_after_steps=more, **settings)
        assert (paused["status"], paused["steps"], paused["epochs"]) == ("stopped", steps, steps // 4)
    assert outcome(run(out="broken", **settings)) == outcome(run(out="whole", **settings))


def assert_close(first, second):
    torch.testing.assert_close(checkpoint(first)["weights"], checkpoint(second)["weights"], rtol=0, atol=1e-5)
    for ours, theirs in zip(folder_of(first).metrics(), folder_of(second).metrics(), strict=True):
        assert ours["train/loss"] == pytest.approx(theirs["train/loss"], abs=1e-5)


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def write_idx_set(folder, compress=True, train=60, test=20, seed=0):
    """Random images in the four files of MNIST. Returns the arrays by file name."""
    random = np.random.default_rng(seed)
    arrays = {}
    for prefix, count in (("train", train), ("t10k", test)):
        arrays[f"{prefix}-images-idx3-ubyte"] = random.integers(0, 256, (count, 28, 28), dtype=np.uint8)
        arrays[f"{prefix}-labels-idx1-ubyte"] = (np.arange(count) % 10).astype(np.uint8)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        content = idx_bytes(array)
        Path(folder, name + ".gz" * compress).write_bytes(gzip.compress(content) if compress else content)
    return arrays
