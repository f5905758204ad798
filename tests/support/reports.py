"""Run folders with chosen scores, written from a real run's."""

import json
import zlib
from functools import cache
from pathlib import Path

from bitmill.costs import Cost
from bitmill.report.render.page import section_data
from bitmill.runs.correctness import file_content, pack, with_groups
from bitmill.runs.minimize_file import MinimizeRecord
from bitmill.runs.sweep_file import SweepRecord
from support.experiments import folder_of, train

HOSTILE = "=1+1 <img src=x onerror=window.hacked=1></script> 50%_&#${a}\\b | [x](y)\nz"
MEMORY = Cost(
    name="peak_bytes",
    title="Peak memory",
    heading="memory",
    unit="B",
    less="less memory",
    saving="less memory",
)
"""Not registered. A run has it under its name."""
LABEL_COUNTS = ("labels", "labels/training", "labels/picking", "labels/monitoring")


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


def write_labelled(method, budget, scores, counts=None, settings=None, **options):
    """Groups of one `method` differ only in their label budget. Without one, they use 1,200 labels.

    `counts` changes their label counts, and None there removes one.
    """
    used = budget or 1200
    counts = dict(zip(LABEL_COUNTS, (used, used, 0, 300), strict=True)) | (counts or {})
    folders = write_group((method, budget, settings), scores, **options)
    for folder in folders:
        summary = json.loads((folder / "summary.json").read_text())
        summary["settings"] |= {"model.kind": method, "data.label_budget": budget} | (settings or {})
        for key in ("metrics", "best"):
            summary[key] = {name: each for name, each in (summary[key] | counts).items() if each is not None}
        (folder / "summary.json").write_text(json.dumps(summary))
    return folders


def write_federated(setting, seed, met_at, per_round=1000, target=90, rounds=None, **options):
    """A run of four rounds an epoch that stops at its target, or at its budget after `rounds`.

    Each round sends `per_round` bytes up, and twice as many down.
    """
    folder = write_run(setting, seed, target if met_at else target - 5, **options)
    summary, last = json.loads((folder / "summary.json").read_text()), met_at or rounds
    lines = [
        summary["metrics"]
        | {"epoch": (number + 3) // 4, "step": number, "round": number}
        | {"val/top1": summary["best"]["val/top1"] - 50 * (1 / number - 1 / last)}
        | {"bytes/up": number * per_round, "bytes/down": 2 * number * per_round}
        for number in range(1, last + 1)
    ]
    if met_at:
        lines[-1] |= {
            f"target/{key}": lines[-1][key] for key in ("round", "step", "bytes/up", "bytes/down", "seconds")
        }
    for file, ends_epoch in (("metrics.jsonl", True), ("mid_epoch.jsonl", False)):
        own = (line for line in lines if (line["round"] % 4 == 0 or line is lines[-1]) == ends_epoch)
        (folder / file).write_text("".join(json.dumps(line) + "\n" for line in own))
    summary["settings"] |= {"exchange": "federated", "target": {"val/top1": target}}
    summary |= {"metrics": lines[-1], "ended_by": "target" if met_at else "max_bytes"}
    (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def write_recorded(setting, correct, groups=None, **options):
    """From a table of seeds by images, which serves for validation and test."""
    folders = write_group(setting, [100 * float(row.mean()) for row in correct], **options)
    for folder, row in zip(folders, correct, strict=True):
        record, summary = with_groups(pack(row), groups), json.loads((folder / "summary.json").read_text())
        (folder / "correct.json").write_bytes(file_content({"val": record, "test": record}))
        counts = {"val/count": len(row), "test/count": len(row)}
        change_summary(folder, best=summary["best"] | counts, metrics=summary["metrics"] | counts)
    return folders


def report_of(section):
    return {"searches": [], "sections": [section_data(section)], "unreadable": []}


def change_summary(folder, **changes):
    file = folder / "summary.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def write_sweep(points, name="exp", seeds=2, settings=None, **record):
    """`points` pairs each point with its seeds' scores, and perhaps options of `write_run`.

    Seeds without a score have not started. Returns each point's folders.
    """
    members, folders = [], []
    for point, scores, *options in points:
        own = {key: each for key, each in point.items() if key != "variant"}
        own = {"data": "digits", "model.kind": point.get("variant")} | (settings or {}) | own
        folders.append(write_group((name, point), scores, name=name, settings=own, **dict(*options)))
        group = f"{zlib.crc32(repr((name, point)).encode()):08x}"
        members += [{"id": f"{group}{seed:04}", "point": point, "seed": seed} for seed in range(seeds)]
    SweepRecord(metric="val/top1", mode="max", members=members, **record).write(Path("runs", name))
    return folders


def write_search(status="running", test=None, name="search"):
    """A ladder of three settings. The second has been tried, and the third is in training."""
    runs = {each: write_run(each, 0, 90, test=77.25, name=name) for each in ("baseline", "4 bits", "2 bits")}
    ladder = [
        {"name": each, "changes": {}, "cost": cost, "saving": 3200 / cost, "validation": None, "test": None}
        | {"error": None, "run_ids": [runs[each].name] if each in runs else []}
        for each, cost in (("8 bits", 800), ("4 bits", 400), ("2 bits", 200))
    ]
    ladder[1] |= {"validation": {"difference": -0.25, "seeds": 3}, "test": test}
    baseline = {"name": "baseline", "cost": 3200, "accuracy": 77.25, "run_ids": [runs["baseline"].name]}
    result = {"status": status, "stage": "search", "training": ["baseline", "2 bits"], "usual_runs": 20}
    result |= {"cost": "model_bytes", "within": 1, "confidence": 0.95, "saving": None, "runs": 3}
    result |= {"baseline": baseline, "answer": None, "ladder": ladder, "left_out": {}, "files": {}}
    MinimizeRecord(result=result | {"sentence": "No answer yet.", "notes": []}).write(Path("runs", name))
    return runs
