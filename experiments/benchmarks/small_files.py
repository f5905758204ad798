"""Small files from post-training, beside the float file and onnxruntime's `quantize_static`.

python experiments/benchmarks/small_files.py budgets PHOTOS    # three fine-tuned models, at given sizes
python experiments/benchmarks/small_files.py families PHOTOS   # the defaults, on eight frozen networks

PHOTOS has the folders `train` and `test` or `val`, with one folder for each class. Every score is the file's
own. Times need an idle machine, and an empty BITMILL_DATA, where no statistics are kept yet.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from static_int8 import quantize_static
from turns import ratio

import bitmill

SMALL, LARGE = "timm/mobilenetv3_small_100.lamb_in1k", "timm/mobilenetv3_large_100.ra_in1k"
RESNET = "timm/resnet18.a1_in1k"
BUDGETS = {
    SMALL: [{}, {"max_bytes": "600kB"}, {"max_download_bytes": "200kB"}],
    LARGE: [{}, {"max_bytes": "1.6MB"}, {"max_download_bytes": "750kB"}],
    RESNET: [{}, {"max_download_bytes": "1.6MB"}],
}
OTHERS = ("mobilenetv2_100.ra_in1k", "mobilenetv4_conv_small.e2400_r224_in1k", "efficientnet_b0.ra_in1k")
FAMILIES = {
    name: [{"bits": 8}, {}]
    for name in (
        *(SMALL, LARGE, *(f"timm/{each}" for each in OTHERS)),
        *(RESNET, "timm/resnet50.a1_in1k", "transformers/facebook/dinov2-small"),
    )
}


def files_of(
    settings: dict[str, Any], recipes: list[dict[str, Any]], out: Path, folder: Path
) -> Iterator[tuple[str, Path, float]]:
    """Each one's label, its file and its seconds, the float one first."""
    source = bitmill.run("mobilenet-photos", settings, out=out, local=True)["run_dir"]
    yield "float", (plain := Path(bitmill.export(source, folder / "float.onnx")["file"])), 0
    photos, began = sorted(Path(settings["data.root"], "train").glob("*/*")), time.perf_counter()
    rival = quantize_static(
        bitmill.load(source), plain, photos[:: len(photos) // 256 or 1], folder / "int8.onnx"
    )
    yield "quantize_static", rival, time.perf_counter() - began
    for number, recipe in enumerate(recipes):
        began, ending = time.perf_counter(), ".onnx.gz" if "max_download_bytes" in recipe else ".onnx"
        changes = {"recipe": {"name": "post-training"} | recipe, "init_from": source}
        run = bitmill.run("mobilenet-photos", settings | changes, out=folder, local=True)
        file = bitmill.export(run["run_dir"], folder / f"{number}{ending}")["file"]
        label = ", ".join(f"{key}={each}" for key, each in recipe.items()) or "defaults"
        yield label, Path(file), time.perf_counter() - began


def compare(made: list[tuple[str, Path, float]], photos: list[Path], rounds: int) -> None:
    files = [file for _, file, _ in made]
    rival = onnx.load(files[1])
    rival.metadata_props.MergeFrom(onnx.load(files[0]).metadata_props)  # It says how to prepare the photos.
    onnx.save(rival, files[1].with_name("named.onnx"))
    models = [bitmill.load(file.with_name("named.onnx") if file is files[1] else file) for file in files]
    batches = models[0].prepare(photos).split(32)
    answers = [np.concatenate([each.network(batch).argmax(1) for batch in batches]) for each in models]
    labels = np.array([models[0].classes.index(photo.parent.name) for photo in photos])
    timings = [[row["latency_ms"] for row in bitmill.bench(files)] for _ in range(rounds)]
    for place, ((label, file, seconds), own) in enumerate(zip(made, answers, strict=True)):
        line = f"  {label:<28}{file.stat().st_size:>11,} B   {100 * np.mean(own == labels):.1f}%"
        line += f"   {np.sum(own != answers[0]):>3} of {len(own)} changed   {seconds:5.1f} s"
        if timings:
            times = np.array(timings).T
            line += f"   {np.median(times[place]):.2f} ms, {ratio(times[0], times[place])} times as fast"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["budgets", "families"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", default="", help="a part of the models' names")
    parser.add_argument("--rounds", type=int, default=3, help="of timing the files")
    parser.add_argument("--threads", type=int, default=2, help="of the runs and the exports")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="where the float runs stay")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    scored = next(each for name in ("test", "val") if (each := options.photos / name).is_dir())
    for name, recipes in (BUDGETS if options.table == "budgets" else FAMILIES).items():
        if options.only not in name:
            continue
        settings: dict[str, Any] = {
            "data.root": options.photos.absolute(),
            "model": name,
            "model.head": "linear",
        }
        settings["threads"] = options.threads
        if options.table == "families":
            settings |= {"recipe": "logistic-probe", "model.head": None, "model.pretrained": True}
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            made = list(files_of(settings, recipes, options.out, Path(folder)))
            compare(made, sorted(scored.glob("*/*")), options.rounds)


if __name__ == "__main__":
    main()
