"""Each tutorial's files and commands, taken from its page and run in order at a small size."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from bitmill.cli.main import app
from support.photos import COLOURS, picture, save, write_classes

FOLDER = Path(__file__).parents[1] / "docs/tutorials"
SMALL_MODEL = "model=cnn data.image_size=16"
FEW_SEEDS = "minimize.seeds=2 minimize.search_seeds=2 --within 90"


def follow(tutorial, capsys, **added):
    """Returns all that was printed. `added` has further arguments for each command."""
    printed = ""
    for block in MarkdownIt().parse((FOLDER / tutorial).read_text(encoding="utf-8")):
        if block.info == "console":
            for program, first, *rest in map(shlex.split, re.findall(r"^\$ (.*)", block.content, re.M)):
                if program == "python":
                    runpy.run_path(first)
                    printed += capsys.readouterr().out
                else:
                    result = CliRunner().invoke(app, [first, *rest, *added.get(first, "").split()])
                    assert result.exit_code == 0, (first, result.output, result.exception)
                    printed += result.output
        elif block.type == "fence":
            with Path(re.match(r"# (?:Add to )?(\S+)\n", block.content)[1]).open("a") as file:
                file.write(block.content)
    return printed


def assert_both_say(tutorial, printed, *phrases):
    page = (FOLDER / tutorial).read_text(encoding="utf-8")
    assert [each for each in phrases if each not in page or each not in printed] == [], printed


@pytest.fixture
def _photos():
    write_classes("photos/train", count=24)
    write_classes("photos/val", count=6)


@pytest.mark.usefixtures("_photos")
def test_photos(capsys):
    save("lemon.jpg", picture(0, COLOURS["b"]))
    small = f"{SMALL_MODEL} epochs=3 threads=1 --local"
    printed = follow("photos.md", capsys, run=small, minimize=f"{small} {FEW_SEEDS}")
    said = ("Wrote float.onnx", "4 bits, trained: ", "x smaller, and at most", "Layers that run on integers")
    assert_both_say("photos.md", printed, *said)
    assert "Stayed float" not in printed
    assert "lemon.jpg: b " in printed and printed.endswith("\nb\n")


@pytest.mark.usefixtures("_photos")
def test_labels(capsys):
    write_classes("photos/train", count=40)
    for number in range(70):
        save(f"unsorted/{number}.jpg")
    small = f"{SMALL_MODEL} threads=1"
    printed = follow(
        "labels.md",
        capsys,
        sweep=f"{small} sweep.seeds=1",
        minimize=f"{small} {FEW_SEEDS}",
        suggest=SMALL_MODEL,
    )
    said = ("typical label_budget=40", "x fewer labels, and at most", "whose first 68 rows")
    assert_both_say("labels.md", printed, *said)
    assert Path("runs/labels/report/figures/labels.png").exists()


def test_federated(capsys):
    small = "data=digits exchange.users=20 max_bytes=2e6 epochs=1 threads=1 --local"
    printed = follow("federated.md", capsys, check=small, sweep=f"{small} sweep.seeds=1")
    said = ("classes, with their images", "down in the first round", "sparse both ways", " is best ")
    assert_both_say("federated.md", printed, *said)
    assert Path("runs/budget/report/figures/traffic.png").exists()


def test_plug_ins(capsys):
    small = "epochs=2 threads=1"
    printed = follow("plug-ins.md", capsys, run=small, sweep=f"{small} sweep.seeds=1 --local")
    assert_both_say("plug-ins.md", printed, "train/entropy", "3.8x less than float32", "out at epoch 1")
