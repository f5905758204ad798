"""`bitmill ls` and the dashboard over 1,000 and 10,000 runs of 100 epochs, copied from a real one.

It needs playwright and Chromium. Run it on an idle machine: python experiments/benchmarks/many_runs.py
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright
from turns import spread

import bitmill

COUNTS = (1000, 10_000)
SEEDS = 5
REPEATS = 3
COMMAND = [sys.executable, "-m", "bitmill"]


def copy_runs(real: dict[str, Any], folder: Path, count: int) -> None:
    for number in range(count):
        (run := folder / "many" / f"{number:012x}").mkdir(parents=True)
        for name in ("experiment.yaml", "metrics.jsonl"):
            (run / name).hardlink_to(Path(real["run_dir"], name))
        point, seed = divmod(number, SEEDS)
        own = {
            "id": run.name,
            "seed": seed,
            "group": f"{point:012x}",
            "settings": real["settings"] | {"optimizer.lr": point / 1e4},
        }
        (run / "summary.json").write_text(json.dumps(real | own, indent=2))


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(folder: Path, browser: Any) -> dict[str, float]:
    found = {"ls": seconds(lambda: subprocess.run([*COMMAND, "ls", folder], capture_output=True, check=True))}
    page, began = browser.new_page(), time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, "dashboard", folder, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[-1] if server.stdout else ""
            page.goto(f"{url}/#runs")
            page.wait_for_selector("td.name")
            found["command to table"] = time.perf_counter() - began
            page.wait_for_selector(".scatterlayer .trace", state="attached")
            found["command to curves"] = time.perf_counter() - began
            page.goto(url)
            found["front page"] = seconds(lambda: page.wait_for_selector(".summary"))
            found["then its conclusion"] = seconds(lambda: page.wait_for_selector(".finding:not(:empty)"))
            page.close()
            found["refresh"] = seconds(lambda: urllib.request.urlopen(f"{url}/api/runs").read())
        finally:
            server.kill()
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        settings = {
            "data": {"name": "digits", "train_size": 128},
            "model": "fcn",
            "epochs": 100,
            "name": "many",
        }
        real = bitmill.run(settings, out=Path(scratch, "real"), local=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for count in COUNTS:
            copy_runs(real, folder := Path(scratch, str(count)), count)
            rounds = [measure(folder, browser) for _ in range(REPEATS)]
            print(f"{count:,} runs")
            for name in rounds[0]:
                print(f"  {name:<22}{spread([each[name] for each in rounds], 2)} s", flush=True)


if __name__ == "__main__":
    main()
