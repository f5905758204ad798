"""Run folders with chosen scores, written from a real run's."""

import json
import zlib
from functools import cache
from pathlib import Path

from support.experiments import folder_of, train

HOSTILE = "=1+1 <img src=x onerror=window.hacked=1></script> 50%_&#${a}\\b | [x](y)\nz"


@cache
def _real():
    summary = train(out=".real")
    return summary, folder_of(summary).metrics()


def write_run(setting, seed, val, test=None, sent=1000, name="exp", threads=1, **changes):
    """`setting` is the value of the key in which groups differ."""
    real, lines = json.loads(json.dumps(_real()))
    group = f"{zlib.crc32(repr(setting).encode()):08x}"
    folder = Path("runs", name, f"{group}{seed:04}")
    folder.mkdir(parents=True)
    real["provenance"]["attempts"][0]["hardware"]["threads"] = threads
    real["best"]["val/top1"] = val
    real["metrics"] |= {"test/top1": val if test is None else test, "bytes/up": sent, "seconds": sent / 100}
    own = {
        "id": folder.name,
        "name": name,
        "seed": seed,
        "group": group,
        "settings": {"data": "digits", "model.kind": setting},
    }
    (folder / "summary.json").write_text(json.dumps(real | own | changes))
    (folder / "experiment.yaml").write_text("")
    (folder / "metrics.jsonl").write_text(
        "".join(json.dumps(line | {"val/top1": val - 4 + line["epoch"]}) + "\n" for line in lines)
    )
    return folder


def write_group(setting, scores, **options):
    return [write_run(setting, seed, score, **options) for seed, score in enumerate(scores)]
