"""A tiny search, and reading what it leaves."""

from pathlib import Path

from bitmill.report.analysis.index import list_runs
from support.experiments import TINY


def post_training(bits):
    widths = {"bits": bits, "layer_bits": {"first": bits, "last": bits}, "calibration_images": 32}
    return {"init_from": "baseline", "recipe": {"name": "post-training"} | widths}


LADDER = {"1 bit": post_training(1), "8 bits": post_training(8), "4 bits": post_training(4)}
SEARCH = TINY | {
    "optimizer": {"name": "sgd", "lr": 0.1},
    "minimize": {"within": 10, "seeds": 3, "search_seeds": 2, "ladder": LADDER},
}


def attempts(out="runs"):
    """How often each run was launched."""
    return {run["id"]: len(run["provenance"]["attempts"]) for run in list_runs(Path(out))}


def comparable(result):
    """Without paths and times."""
    keys = ("sentence", "confirmed", "saving", "difference", "bound", "runs", "confirmations", "ladder")
    return {key: result[key] for key in keys}
