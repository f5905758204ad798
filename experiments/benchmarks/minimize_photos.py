"""`bitmill minimize` on real photos, as a user would run it: whole commands, through Ray, with cold caches.

    python experiments/benchmarks/minimize_photos.py PHOTOS WORK [--only goals own unlabelled]

PHOTOS has `train`, `val` and `test`, each with class folders. WORK gets the runs, and a log of each command.
"""

import argparse
import csv
import json
import os
import random
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

GOALS = [[], ["--under", "600kB"], ["--under", "download_bytes=250kB"], ["--cost", "latency_ms"]]
SPLIT = {"more": 3000, "photos/test": 100, "photos/val": 100}
"""Of all the photos. The rest train."""


def command(folder, *arguments, cache="cache"):
    """Returns its result, and its seconds."""
    began, environment = time.monotonic(), os.environ | {"BITMILL_DATA": str(folder / cache)}
    with (folder / "commands.log").open("a") as log:
        line = [sys.executable, "-m", "bitmill", *arguments, "--json"]
        printed = subprocess.check_output(line, cwd=folder, env=environment, stderr=log)
    return json.loads(printed), time.monotonic() - began


def minimize(folder, *options):
    asked = options or ["--cost", "model_bytes"]
    estimate = command(folder, "check", "my.yaml", *asked, cache="check's cache")[0]["minimize"]
    found, seconds = command(folder, "minimize", "my.yaml", *options)
    answer, times = (
        found["answer"] or {},
        f"{seconds:.0f} s, where check said {estimate['estimated_seconds']:.0f}",
    )
    print(f"\nminimize {' '.join(options)}: {times}\n  {found['sentence']}")
    print(
        f"  {answer.get('name')}: {answer.get('accuracy')} against {found['baseline']['accuracy']}",
        flush=True,
    )
    (folder / f"result {' '.join(options)}.json").write_text(json.dumps(found))
    return found


def start(folder, *arguments):
    folder.mkdir(parents=True, exist_ok=True)
    print(f"\ninit {' '.join(arguments)}: {command(folder, 'init', *arguments, '-o', 'my.yaml')[1]:.0f} s")


def write_onnx(network, file, side):
    """By torch's own exporter, as someone without bitmill would."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (torch.zeros(1, 3, side, side),), file, dynamo=False)


def goals(photos, work):
    """The later searches reuse the runs of the earlier ones."""
    import timm

    start(folder := work / "goals", str(photos))
    found = [minimize(folder, *each) for each in GOALS][-1]
    side = found["baseline"]["settings"]["data"]["image_size"]
    write_onnx(timm.create_model("resnet18", num_classes=10), folder / "resnet18.onnx", side)
    for _ in range(3):
        resnet, ours = command(
            folder, "bench", "resnet18.onnx", found["files"].get("model", "runs/my/baseline.onnx")
        )[0]
        print(f"  {resnet['latency_ms'] / ours['latency_ms']:.2f}x ResNet-18's {resnet['latency_ms']:.1f} ms")


def own(photos, work):
    """The baseline of `goals`, as another program's file."""
    import bitmill

    baseline = json.loads((work / "goals/result .json").read_text())["baseline"]
    (folder := work / "own").mkdir()
    write_onnx(
        bitmill.load(baseline["run_dirs"][0]).network,
        folder / "mine.onnx",
        baseline["settings"]["data"]["image_size"],
    )
    start(folder, str(photos), "--model", "mine.onnx", "data.crop_pct=1")
    minimize(folder)


def unlabelled(photos, work):
    """The data set's own labels fill in the sheet."""
    folder, files = work / "unlabelled", sorted(photos.glob("*/*/*.*"))
    random.Random(0).shuffle(files)
    places = [place for place, count in SPLIT.items() for _ in range(count)]
    for file, place in zip(files, places + ["photos/train"] * (len(files) - len(places)), strict=True):
        (target := folder / place / ("" if place == "more" else file.parent.name)).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(file, target)
    truth = {file.name: file.parent.name for file in files}
    start(folder, "photos", "data.unlabelled_test=more")
    while (found := minimize(folder))["to_label"]:
        print(f"  labelling {found['to_label']} photos")
        with (sheet := Path(found["files"]["to_label"])).open(encoding="utf-8-sig") as stream:
            rows = [row | {"label": truth[Path(row["path"]).name]} for row in csv.DictReader(stream)]
        with sheet.open("w") as stream:
            writer = csv.DictWriter(stream, rows[0])
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (goals, own, unlabelled)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    for name in given.only:
        parts[name](given.photos.absolute(), given.work.absolute())
