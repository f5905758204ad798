"""ResNet-18 on one image of 224 pixels: bitmill's files against onnxruntime's float and its own int8.

Run it on an idle machine: python experiments/benchmarks/inference_speed.py FOLDER
FOLDER has photos in 10 classes. They only calibrate: speed does not depend on the weights' values, so the
models are trained for a few steps.
"""

import argparse
import tempfile
from pathlib import Path

from static_int8 import quantize_static
from turns import ratio, spread

import bitmill


def write_files(photos: Path, folder: Path) -> dict[str, Path]:
    def train(**settings: object) -> str:
        base = {
            "data": {"name": "folder", "root": str(photos), "image_size": 224, "val_size": 30},
            "model": {"name": "timm/resnet18.a1_in1k", "pretrained": True},
            "optimizer": {"name": "adamw", "lr": 1e-3},
            "epochs": 1,
            "batch_size": 8,
        }
        return bitmill.run(base | settings, out=folder, local=True)["run_dir"]

    def export(run: str, name: str) -> Path:
        if not (file := folder / name).exists():
            result = bitmill.export(run, file)
            print(name, result["check"], "in float:", list(result.get("float_layers", ())), flush=True)
        return file

    plain = train()
    files = {"float": export(plain, "float.onnx")}
    some = sorted(photos.rglob("*.jpg"))[::20]
    files["onnxruntime's int8"] = quantize_static(
        bitmill.load(plain), files["float"], some, folder / "int8.onnx"
    )
    trained = {"name": "quantized", "bits": 4, "calibration_batches": 4}
    for label, recipe in {
        "4 bits, trained, grid: zero": trained | {"grid": "zero"},
        "4 bits, trained, grid: symmetric": trained,
    }.items():
        run = train(recipe=recipe, init_from=plain, optimizer={"name": "adamw", "lr": 1e-4})
        files[label] = export(run, f"{len(files)}.onnx")
    binary = {"name": "binarized", "activations": "binary", "order": "all"}
    return files | {
        "bireal18": export(train(model="bireal18", recipe=binary, max_steps_per_epoch=5), "b.safetensors")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="A folder in which the files stay, for the next time.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        files = write_files(options.photos, options.keep or Path(scratch))
        rounds = [bitmill.bench(files.values(), threads=options.threads) for _ in range(options.rounds)]
    times = [[rows[place]["latency_ms"] for rows in rounds] for place in range(len(files))]
    for place, label in enumerate(files):
        line = f"{label:<34}{rounds[0][place]['bytes'] / 1e6:6.2f} MB"
        line += f"   {spread(times[place], 1)} ms"
        for rival, name in enumerate(("float", "int8")):
            line += f"   {ratio(times[rival], times[place])} times {name}"
        print(line)


if __name__ == "__main__":
    main()
