import http.client
import json
import shutil
import signal
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

import bitmill
from bitmill.config.yaml_text import to_yaml
from bitmill.report.dashboard import serving
from bitmill.report.live import Live
from support.command import start, wait_for
from support.experiments import TINY, train, write
from support.reports import HOSTILE, write_group, write_run

GATED_NET = """
    import pathlib, time
    from torch import nn

    class Net(nn.Sequential):
        steps = 0

        def forward(self, x):
            self.steps += self.training and len(x) > 2
            while self.steps > 10 and pathlib.Path(__file__).with_name("closed").exists():
                time.sleep(0.05)
            return super().forward(x)

    def build(): return Net(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
"""


def fetch(url, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.fixture
def url():
    Path("runs").mkdir()
    with serving(Path("runs"), "127.0.0.1", 0) as addresses:
        yield addresses["url"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if (
        program := shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    ) is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """It must end without a script error, an injected script, or a request to anywhere else."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", problems.append)
    page.on(
        "request",
        lambda each: each.url.startswith(("http://127.0.0.1:", "file:")) or problems.append(each.url),
    )
    yield page
    assert page.evaluate("window.hacked") is None and not problems
    page.close()


def test_it_is_read_only_and_serves_nothing_outside_its_folder(url):
    first, second = write_group("a", [1, 2])
    secret = write("secret/summary.json", (first / "summary.json").read_text().replace("digits", "SECRET"))
    write("secret/experiment.yaml", "")
    (first / "error.txt").symlink_to(secret.absolute())
    (second / "summary.json").unlink()
    (second / "summary.json").symlink_to(secret.absolute())
    Path("runs/link").symlink_to(secret.parent.absolute())
    write_run("b", 0, 1, status="running")
    before = sorted(Path("runs").rglob("*"))

    rows = json.loads(fetch(url, "/api/runs")[1])["rows"]
    assert sorted(row["status"] for row in rows) == ["died", "finished", "unreadable"]
    assert not any("SECRET" in fetch(url, f"/api/run?key={row['key']}")[1] for row in rows)
    for path in (
        "/../secret/summary.json",
        "/api/run?key=../secret",
        f"/api/run?key={secret.parent.absolute()}",
        "/api/run?key=link",
    ):
        assert fetch(url, path)[0] == 404
    assert [fetch(url, "/api/runs", method)[0] for method in ("POST", "PUT", "DELETE")] == [501] * 3
    assert fetch(url, "/api/runs", Host="rebound.invalid")[0] == 403
    assert sorted(Path("runs").rglob("*")) == before
    with (
        pytest.raises(bitmill.InputError, match="cannot listen"),
        serving(Path("runs"), "127.0.0.1", int(url.rpartition(":")[2])),
    ):
        pass


def test_a_refresh_rereads_only_what_changed():
    folders = write_group("a", range(20))
    live = Live(Path("runs"))
    live.comparison(None)
    reads = live.index.reads
    (folders[3] / "summary.json").write_text("{")
    assert sum(row["status"] == "unreadable" for row in live.runs()["rows"]) == 1
    live.comparison(None)
    assert live.index.reads == reads + 1


def test_the_command_starts_a_tensorboard_whose_hparams_tab_has_every_run():
    ids = {train(epochs=1)["id"], train(epochs=1, exchange={"name": "ring", "compressor": "topk"})["id"]}
    process = start("dashboard", "--port", "0", "--tensorboard")
    try:
        ours, theirs = (process.stdout.readline().split()[-1] for _ in range(2))
        assert json.loads(fetch(ours, "/api/runs")[1])["tensorboard_port"] == int(theirs.rpartition(":")[2])

        def ask(route, request):
            body, plain = json.dumps(request).encode(), {"Content-Type": "text/plain"}
            call = urllib.request.Request(f"{theirs}/data/plugin/hparams/{route}", body, plain)
            with urllib.request.urlopen(call) as response:
                return json.load(response)

        everything = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10}
        wait_for(lambda: ask("session_groups", everything)["totalSize"] == 2, process)
        groups = ask("session_groups", everything)["sessionGroups"]
        assert {group["name"] for group in groups} == ids
        assert all("test/top1" in {each["name"]["tag"] for each in group["metricValues"]} for group in groups)
        assert "exchange.compressor.ratio" in {each["name"] for each in ask("experiment", {})["hparamInfos"]}
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    finally:
        process.kill()
        process.communicate()


def test_the_report_opens_offline_and_shows_names_as_text(page):
    write_group("plain", [80, 81, 82])
    write_group(HOSTILE, [70, 72, 71], sent=10)
    bitmill.compare("runs", baseline="kind=plain")
    page.goto(Path("runs/report/report.html").absolute().as_uri())
    page.wait_for_function(
        "() => document.querySelectorAll('.js-plotly-plot .scatterlayer .trace').length >= 17"
    )
    assert page.locator("table").first.locator(".label").all_text_contents() == [
        "kind=plain",
        f"kind={HOSTILE}",
    ]
    assert "worse" in page.inner_text("table") and page.locator("img").count() == 0


def test_a_dead_or_damaged_run_shows_as_such_and_sorting_and_filtering_work(page, url):
    write_group(HOSTILE, [70, 90])
    dead = write_run("dead", 0, 80, status="running")
    write(dead / "error.txt", HOSTILE)
    (write_run("cut", 0, 1) / "summary.json").write_text('{"format": 1, "id')
    page.goto(url)
    page.wait_for_selector(".legend span")

    def statuses():
        return page.locator("td .status").all_inner_texts()

    assert statuses() == ["finished", "finished", "died", "unreadable"]
    page.get_by_role("button", name="validation").click()
    assert statuses() == ["finished", "died", "finished", "unreadable"]
    page.get_by_label("Show its curve").first.uncheck()
    page.wait_for_function("() => document.querySelectorAll('.scatterlayer .trace').length === 2")
    page.get_by_label("Filter").fill("dead")
    assert statuses() == ["died"]
    page.click("td.name a")
    page.wait_for_selector("pre")
    assert page.text_content("pre") == HOSTILE and "died" in page.inner_text(".alert.error")


@pytest.mark.ray
def test_it_follows_a_real_sweep(page, url, address):
    write("net.py", GATED_NET)
    gate = write("closed", "")
    block = {"space": {"optimizer.lr": [0.05, 1e-4]}, "seeds": 2, "concurrency": 2}
    settings = TINY | {"model": "net.py:build", "recipe": "binarized", "sweep": block}
    page.goto(url)
    page.wait_for_selector("text=No runs yet")
    process = start("sweep", write("e.yaml", to_yaml(settings)), "--address", address)
    try:
        page.locator("td .progress", has_text="2/4").nth(1).wait_for()
        assert page.locator("td .status").all_inner_texts() == ["running", "running", "pending", "pending"]
        assert page.locator("tbody tr").first.locator("td.number").first.inner_text().endswith(" s")
        assert page.get_attribute("#links a", "href").startswith("http://127.0.0.1:")
        page.wait_for_function("() => document.querySelectorAll('.scatterlayer .trace').length === 2")
        page.locator("td.name a").first.click()
        page.wait_for_selector("text=epoch 2: 3 turns binary")
        assert "optimizer.lr" in page.inner_text(".twice") and "Sent by users" in page.inner_text("main")
        gate.unlink()
        page.wait_for_selector(".title .status.finished")
        assert process.wait(120) == 0
    finally:
        process.kill()
        process.communicate()
    page.click("nav >> text=Compare")
    page.get_by_label("Baseline").select_option(label="lr=0.0001")
    page.wait_for_selector(".verdict.baseline")
    assert page.locator("table").first.locator(".label").all_inner_texts() == ["lr=0.05", "lr=0.0001"]
