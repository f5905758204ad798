"""Fine-tuning a pretrained ResNet-18 on photos, against a plain timm script. Both are whole commands.

Run it on an idle machine: python experiments/benchmarks/finetune_speed.py FOLDER
FOLDER has `train` and `val`, with a folder for each class. Both rivals train on all of `train`, and score
`val` once.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """
import json, sys
import timm, torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms as T

root, threads = sys.argv[1], int(sys.argv[2])
torch.set_num_threads(threads)
torch.manual_seed(0)
finish = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
bicubic = {"interpolation": T.InterpolationMode.BICUBIC}
crops = [T.RandomResizedCrop(128, (0.35, 1), **bicubic), T.RandomHorizontalFlip()]
train = datasets.ImageFolder(f"{root}/train", T.Compose(crops + finish))
val = datasets.ImageFolder(f"{root}/val", T.Compose([T.Resize(146, **bicubic), T.CenterCrop(128), *finish]))
loader = DataLoader(train, 16, shuffle=True, drop_last=True, num_workers=threads, persistent_workers=True)
model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(train.classes))
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, epochs=10, steps_per_epoch=len(loader))
for epoch in range(10):
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        schedule.step()
model.eval()
with torch.no_grad():
    hits = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in DataLoader(val, 64))
print(json.dumps({"metrics": {"test/top1": 100 * hits / len(val)}}))
"""


def timed(name: str, root: Path, threads: int, precision: str) -> float:
    settings = [
        f"data.root={root}",
        "data.val_size=0",
        "validation.per_epoch=0",
        "epochs=10",
        f"threads={threads}",
        f"precision={precision}",
    ]
    command = {
        "timm script": ["-c", SCRIPT, str(root), str(threads)],
        "bitmill --local": ["-m", "bitmill", "run", "finetune-photos", *settings, "--local", "--json"],
    }[name]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        environment = os.environ | {"BITMILL_DATA": folder}  # So that it checks the photos anew.
        done = subprocess.run(
            [sys.executable, *command], cwd=folder, env=environment, capture_output=True, check=True
        )
        seconds = time.perf_counter() - began
    print(f"{name}: {seconds:.0f} s, {json.loads(done.stdout)['metrics']['test/top1']:.1f}%", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", default="fp32", help="of bitmill alone")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, names, ratios = parser.parse_args(), ["timm script", "bitmill --local"], []
    for _ in range(arguments.rounds):
        seconds = {
            name: timed(name, arguments.folder.resolve(), arguments.threads, arguments.precision)
            for name in names
        }
        ratios.append(seconds["timm script"] / seconds["bitmill --local"])
        names.reverse()  # A machine's speed drifts.
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"bitmill is {statistics.median(ratios):.2f} times as fast ({spread})")


if __name__ == "__main__":
    main()
