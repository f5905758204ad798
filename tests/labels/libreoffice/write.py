"""Has LibreOffice Calc open bitmill's blank sheets, fill them in, and save them into this folder.

Run it with a Python that has `uno`, such as Debian's /usr/bin/python3.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import uno
from com.sun.star.beans import PropertyValue
from com.sun.star.connection import NoConnectException

HERE = Path(__file__).resolve().parent
TYPED = ("café", "007", 'T-shirt, "long"; red', "", "none of these")
CSV = "Text - txt - csv (StarCalc)"
SAVED = {
    "default.csv": {"FilterName": CSV},
    "semicolon.csv": {"FilterName": CSV, "FilterOptions": "59,34,76,1,,0,true"},  # UTF-8, all text quoted
    "workbook.ods": {"FilterName": "calc8"},
}


def options(**values):
    return [PropertyValue(Name=name, Value=value) for name, value in values.items()]


def connect():
    local = uno.getComponentContext()
    resolver = local.ServiceManager.createInstance("com.sun.star.bridge.UnoUrlResolver")
    for _ in range(200):
        try:
            context = resolver.resolve("uno:pipe,name=sheets;urp;StarOffice.ComponentContext")
            return context.ServiceManager.createInstance("com.sun.star.frame.Desktop")
        except NoConnectException:
            time.sleep(0.5)
    raise TimeoutError("LibreOffice did not start")


def fill_in(desktop, kind, saved, **opened):
    blank = (HERE / f"{kind}-blank.csv").as_uri()
    book = desktop.loadComponentFromURL(blank, "_blank", 0, options(Hidden=True, **opened))
    for row, text in enumerate(TYPED, 1):
        book.Sheets[0].getCellByPosition(1, row).FormulaLocal = text  # As if typed.
    for name, settings in saved.items():
        book.storeToURL((HERE / f"{kind}-{name}").as_uri(), options(**settings))
    book.close(True)


with tempfile.TemporaryDirectory() as profile:
    command = ["soffice", "--headless", f"-env:UserInstallation=file://{profile}"]
    with subprocess.Popen([*command, "--accept=pipe,name=sheets;urp;"]):
        desktop = connect()
        try:
            for kind in ("suggest", "minimize"):
                fill_in(desktop, kind, SAVED, FilterName=CSV, FilterOptions="44,34,76")  # Commas, UTF-8
            fill_in(desktop, "suggest", {"latin-1.csv": {"FilterName": CSV}})
        finally:
            desktop.terminate()
