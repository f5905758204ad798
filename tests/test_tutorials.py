"""Each tutorial's files and commands, taken from its page and run in order at a small size."""

import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from support.photos import COLOURS, picture, save, write_classes

FOLDER = Path(__file__).parents[1] / "docs/tutorials"
SMALL_MODEL = "model=cnn data.image_size=16 data.loader_workers=0"
FEW_SEEDS = "minimize.seeds=2 minimize.search_seeds=2 --within 90"


def command(arguments):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, (arguments, result.output, result.exception)
    return result.output


def follow(tutorial, capsys, **added):
    """Returns all that was printed. `added` has further arguments for each command."""
    printed = ""
    for block in MarkdownIt().parse((FOLDER / tutorial).read_text(encoding="utf-8")):
        if block.info == "console":
            for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", block.content, re.MULTILINE):
                program, first, *rest = shlex.split(line)
                if program == "python":
                    runpy.run_path(first)
                    output = capsys.readouterr().out
                else:
                    assert program == "bitmill"
                    further = added.get(first, "").split()
                    if "--within" in rest and "--within" in further:
                        del rest[rest.index("--within") : rest.index("--within") + 2]
                    output = command([first, *rest, *further])
                names = re.findall(r"[a-z]+[/_][a-z_]+\d?", shown)  # Of metrics, columns and files.
                assert [name for name in names if name not in output] == [], output
                printed += output
                if first == "suggest":
                    fill_in(Path(rest[-1]))
        elif block.type == "fence":
            named = re.match(r"# (?:Add to )?(\S+)\n", block.content)
            assert named, f"This block names no file: {block.content}"
            with Path(named[1]).open("a") as file:
                file.write(block.content)
    return printed


def fill_in(sheet):
    """As the reader does by hand. Each photo's name starts with its class."""
    header, *rows = csv.reader(sheet.read_text(encoding="utf-8-sig").splitlines())
    sheet.write_text("\n".join(map(",".join, [header, *([path, Path(path).name[0]] for path, _ in rows)])))


def assert_both_say(tutorial, printed, *phrases):
    page = (FOLDER / tutorial).read_text(encoding="utf-8")
    assert [each for each in phrases if each not in page or each not in printed] == [], printed


def test_every_tutorial_is_followed_here():
    source = Path(__file__).read_text()
    assert [page.name for page in FOLDER.glob("*.md") if f'"{page.name}"' not in source] == []


def test_photos(capsys):
    write_classes("photos/train", count=24)
    write_classes("photos/val", count=6)
    # Two colours off-centre, so that a wrong crop or transposition changes the scores.
    photo = Image.new("RGB", (96, 72), COLOURS["b"])
    photo.paste(COLOURS["a"], (0, 0, 36, 72))
    save("shoe.jpg", photo)
    small = f"{SMALL_MODEL} freeze=[] epochs=3 threads=1 minimize.max_runs=2 --local"
    printed = follow("photos.md", capsys, minimize=small)
    said = ("x smaller, and this file is at most", "this file scores", "one of 2 confirmations", "Ship: ")
    assert_both_say("photos.md", printed, *said)
    [earlier] = Path("runs/my/.replaced").glob("*/answer.onnx")
    [predicted] = bitmill.load(earlier).predict(["shoe.jpg"])
    probabilities = runpy.run_path("use.py")["probabilities"]
    assert probabilities.max() == pytest.approx(predicted["probability"], abs=0.02)
    assert f"\n{predicted['class']}\n" in printed


def test_labels(capsys):
    write_classes("photos/train", count=40)
    write_classes("photos/val", count=6)
    for number, (name, colour) in enumerate(24 * [*COLOURS.items()]):
        save(f"unsorted/{name}{number}.jpg", picture(number, colour))
    small = f"{SMALL_MODEL} threads=1"
    added = {"sweep": f"{small} sweep.seeds=1", "minimize": f"{small} {FEW_SEEDS}", "run": small}
    printed = follow("labels.md", capsys, suggest=SMALL_MODEL, **added)
    said = (
        "typical label_budget=40",
        "x fewer labels, and at most",
        "whose first 68 rows",
        "It learned from",
    )
    assert_both_say("labels.md", printed, *said)
    assert Path("runs/labels/report/figures/labels.png").exists()


def test_federated(capsys):
    small = "data=digits exchange.users=10 max_bytes=1.5e6 threads=1 --local"
    printed = follow("federated.md", capsys, check=small, sweep=f"{small} sweep.seeds=1 epochs=2")
    said = ("classes, with their images", "down in a mean round", "sparse both ways", " is best ")
    assert_both_say("federated.md", printed, *said)
    runs = [json.loads(file.read_text()) for file in Path("runs/budget").glob("*/summary.json")]
    plain, up, both_ways = sorted(runs, key=lambda run: run["steps"])
    assert plain["steps"] < up["steps"] < both_ways["steps"] and both_ways["settings"]["exchange.two_phase"]
    assert Path("runs/budget/report/figures/traffic.png").exists()


@pytest.mark.ray
def test_plug_ins(capsys, address):
    small = "epochs=4 threads=1 device=cpu"
    sweep = f"{small} sweep.seeds=1 sweep.space.recipe.weight=[0.1] sweep.concurrency=1 --address {address}"
    printed = follow("plug-ins.md", capsys, run=small, sweep=sweep)
    assert_both_say("plug-ins.md", printed, "train/entropy", "3.8x less than float32", "out at epoch ")
