"""What earlier releases stored opens on every page, and in a grid."""

import shutil
from pathlib import Path

import pytest

import bitmill
from bitmill.report.dashboard.live import Live

RELEASED = Path(__file__).parents[1] / "compatibility"


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_every_page_opens(release, page, url):
    shutil.copytree(RELEASED / release, ".", dirs_exist_ok=True)
    live = Live(Path("runs"))
    listing, rows = live.studies(), live.runs()["rows"]
    assert not listing["unreadable"] and all(live.conclusions().values())
    assert len(rows) >= len(list(Path("runs").glob("*/*/summary.json"))) > 0
    for row in (each for each in rows if "key" in each):
        assert live.run(row["key"])["settings"]
    runs = {row["study"]: f"run/{row['key']}" for row in rows if "key" in row}
    for place in ("", "runs", "compare", *runs, *runs.values()):
        page.goto(f"{url}/#{place}")
        page.reload()  # Or the page before it would pass for it.
        page.wait_for_selector(".summary, table.data, .tile")
        assert not page.locator(".alert.error").count()


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(
    ("name", "statuses"), [("swept", ["stopped", "stopped", "finished"]), ("searched", ["one seed"] * 2)]
)
def test_a_sweep_makes_a_grid(name, statuses):
    shutil.copytree(RELEASED / "format-1", ".", dirs_exist_ok=True)
    [grid] = bitmill.compare(f"runs/{name}", rows="lr")["grids"]
    assert [cell["status"] for cell in grid["cells"]] == statuses
