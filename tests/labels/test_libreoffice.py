"""Sheets that LibreOffice Calc filled in and saved. `libreoffice/write.py` makes them from the blank ones."""

import shutil
from pathlib import Path

import pytest

from bitmill import InputError
from support.photos import write_classes
from support.sheets import SHEET, Disputed, rows_of, suggest, trained_on, write_exact

FOLDER = Path(__file__).parent / "libreoffice"
NAMES = ("crème brûlée.bmp", "=1+1.bmp", 'a, "b"; c.bmp', "0012.bmp", "猫.bmp")
SHIRT = 'T-shirt, "long"; red'

in_each_form = pytest.mark.parametrize("saved", ["default.csv", "semicolon.csv", "workbook.ods"])


def fill_in(sheet, kind, saved):
    """Returns the names of the photos, by row."""
    blank = rows_of(FOLDER / f"{kind}-blank.csv")
    assert sorted(rows_of(sheet)) == sorted(blank)
    shutil.copy(FOLDER / f"{kind}-{saved}", Path(sheet).with_suffix(Path(saved).suffix))
    return [Path(path).name for path, *_ in blank[1:]]


@in_each_form
def test_the_sheet_of_suggest(saved):
    write_exact(*(f"photos/{name}" for name in NAMES))
    suggest(5, output="photos/to_label.csv")
    names = fill_in("photos/to_label.csv", "suggest", saved)
    expected = {names[0]: "café", names[1]: "7", names[2]: SHIRT, names[4]: "none of these"}
    assert trained_on("photos/to_label.csv") == expected
    assert [Path(each).name for each in suggest(5, output="photos/to_label.csv")["picks"]] == [names[3]]
    assert trained_on("photos/to_label.csv") == expected


def test_one_that_was_opened_in_another_character_set_is_refused():
    write_exact(*(f"photos/{name}" for name in NAMES))
    suggest(5, output="photos/to_label.csv")
    fill_in("photos/to_label.csv", "suggest", "latin-1.csv")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        trained_on("photos/to_label.csv")


@in_each_form
def test_the_sheet_of_disagreements(saved):
    write_classes("photos", ("007", SHIRT, "café"))
    write_exact(*(f"new/{name}" for name in NAMES))
    search = Disputed()
    search.write(*range(5))
    names = fill_in(SHEET, "minimize", saved)
    read = {Path(search.photos.paths[place]).name: label for place, label in search.read().items()}
    assert read == {names[0]: 2, names[1]: 0, names[2]: 1, names[4]: -1}
