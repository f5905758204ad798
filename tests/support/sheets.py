"""Sheets of photos to label, and their pages."""

import csv
import json
import re
from pathlib import Path

import pytest
from PIL import Image

import bitmill
from bitmill.data.photos.folder import Folder
from bitmill.data.photos.unlabelled_test import read_unlabelled_test
from bitmill.labels.disagreements import read_labels, write_sheet
from support.photos import COLOURS, NO_LOADER, picture, save

PIXELS = ["model=cnn", "data.image_size=16", NO_LOADER]
SHEET = Path("runs/my/to-label.csv")


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """The folder that a browser saves into."""
    monkeypatch.setenv("HOME", str(tmp_path / ".home"))
    for name in ("XDG_CONFIG_HOME", "XDG_DOWNLOAD_DIR"):
        monkeypatch.delenv(name, raising=False)
    (folder := tmp_path / ".home" / "Downloads").mkdir(parents=True)
    return folder


def write_unsorted(folder="photos", count=10):
    """Each name starts with its class."""
    for place, (name, colour) in enumerate(COLOURS.items()):
        for number in range(count):
            save(f"{folder}/{name}{number}.jpg", picture(1000 * place + number, colour))


def write_exact(*paths):
    """Photos whose bytes, and so whose codes, no library's version changes."""
    for place, path in enumerate(paths):
        save(
            path,
            Image.frombytes("RGB", (8, 8), bytes(each * (2 * place + 37) ** 2 % 251 for each in range(192))),
        )


def suggest(count=3, *overrides, output="to_label.csv"):
    return bitmill.suggest("photos", count, output, [*PIXELS, *overrides])


def rows_of(file="to_label.csv"):
    return list(csv.reader(Path(file).read_text("utf-8-sig").splitlines()))


def store(rows, file="to_label.csv", separator=",", encoding="utf-8"):
    with Path(file).open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(rows)


def trained_on(file="to_label.csv"):
    """The labels that a run reads, by their photos' names."""
    train = Folder(train=Path(file).absolute()).listed()["train"]
    return {Path(path).name: label for path, label in zip(train.paths, train.labels, strict=True) if label}


def data_of(page):
    return json.loads(re.search(r'"application/json">(.*)</script>', Path(page).read_text("utf-8"))[1])


class Disputed:
    """A search's unlabelled test photos, which are called by their places."""

    def __init__(self, folder="new"):
        source = Folder(root=Path("photos").absolute(), unlabelled_test=Path(folder).absolute(), image_size=8)
        self.data = source.load()
        self.photos = read_unlabelled_test(source, self.data)

    def write(self, *wanted):
        return write_sheet(SHEET, self.photos, wanted, self.data)

    def read(self):
        return read_labels(SHEET, self.photos, self.data.classes)
