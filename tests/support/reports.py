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
    SweepRecord(members=members, **{"metric": "val/top1", "mode": "max"} | record).write(Path("runs", name))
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


STUDENT = "MobileNetV3-Small"
FILES = {
    "baseline": ("baseline", 11_900_000, 4.1, 0),
    "8 bits": ("baseline", 3_100_000, 2.9, 0.3),
    "rounded to 1.9 MB": ("baseline", 1_890_000, 3.3, -0.3),
    "rounded to 1.3 MB": ("baseline", 1_290_000, 3.4, -2.1),
    "rounded to 930 kB": ("baseline", 925_000, 3.4, -52),
    STUDENT: (STUDENT, 3_700_000, 1.5, -2.4),
    f"{STUDENT}, rounded to 520 kB": (STUDENT, 518_000, 1.7, -3.5),
    f"{STUDENT}, rounded to 410 kB": (STUDENT, 409_000, 1.7, -6.2),
}
"""Each with its network, bytes, milliseconds and difference on validation."""
TESTS = {"8 bits": (1, 1, -1.2), "rounded to 1.9 MB": (4, 2, -2.05), "rounded to 1.3 MB": (13, 4, -4.4)}
"""Of 400 images, those that it harms and helps, and its bound."""


def file_result(within=2.5, under=None, answer="rounded to 1.9 MB", tests=TESTS, files=FILES, **changes):
    """Of a finished search for a file. One more file, `2 bits, trained`, was not needed."""
    under = under or {}

    def row(name, network, size, latency, difference):
        costs = {"model_bytes": size} | ({"latency_ms": latency} if "latency_ms" in under else {})
        own = {"name": name, "network": network, "changes": {}, "cost": size, "costs": costs}
        own |= {"fits": all(costs[cost] <= limit for cost, limit in under.items()), "test": None}
        own |= {"saving": files["baseline"][1] / size, "validation": {"difference": difference, "seeds": 1}}
        if name in tests:
            harmed, helped, bound = tests[name]
            own["test"] = {"difference": (helped - harmed) / 4, "bound": bound, "unlabelled": 0}
            own["test"] |= {"harmed": harmed, "helped": helped, "confirmed": not within or bound > -within}
        return own | {"is_listed": name in tests, "lost_class": None, "error": None, "run_ids": []}

    def side(name):
        accuracy = 89.5 + (rows[name]["test"] or {"difference": 0})["difference"]
        scores = {"accuracy": accuracy, "interval": [accuracy - 3.4, accuracy + 2.8]}
        scores = scores if tests else dict.fromkeys(scores)
        return rows[name] | scores | {"validation_accuracy": 91 + files[name][3]}

    rows = {name: row(name, *each) for name, each in files.items()}
    spare = row("2 bits, trained", "2 bits, trained", 800_000, 1, 0) | {"fits": None, "validation": None}
    names = {"answer": "answer.yaml", "model": "answer.onnx", "card": "answer.md"} if answer else {}
    names |= {"baseline": "baseline.onnx", "figure": "minimize.png"}
    result = {"claim": "file", "status": "finished", "stage": None, "training": [], "metric": "top1"}
    result |= {"cost": "model_bytes", "within": within, "under": under, "confidence": 0.95, "closest": None}
    result |= {"baseline": side("baseline"), "answer": answer and side(answer), "left_out": {}, "notes": []}
    result |= {"ladder": [*list(rows.values())[1:], spare], "saving": answer and rows[answer]["saving"]}
    result |= {"runs": len(rows), "usual_runs": len(rows) + 1, "estimated_seconds": 300}
    result["files"] = {kind: str(Path("runs/search", name).absolute()) for kind, name in names.items()}
    return result | {"sentence": "The sentence."} | changes


def write_file_search(result):
    """Returns its runs' folders by name. Each run's own test score is 77.25, which no file's is."""
    rows = [each for each in (result["baseline"], *result["ladder"]) if each["name"] != "2 bits, trained"]
    runs = {each["name"]: write_run(each["name"], 0, 66.5, test=77.25, name="search") for each in rows}
    for each in rows:
        each["run_ids"] = [runs[each["name"]].name]
    MinimizeRecord(result=result).write(Path("runs/search"))
    return runs
