import http.client
import json
import re
import signal
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

import bitmill
from bitmill.report.dashboard.live import Live
from bitmill.report.dashboard.server import serving
from support.command import start, wait_for
from support.experiments import train, write
from support.reports import write_group, write_run


def fetch(url, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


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
        "/api/runs?study=study/../secret",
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


def test_beyond_loopback_it_and_tensorboard_need_the_printed_token():
    write_group("a", [1])
    with serving(Path("runs"), "0.0.0.0", 0, tensorboard=True) as addresses:
        ports, tokens = zip(
            *(re.search(r":(\d+)/\?token=(\w{48})$", each).groups() for each in addresses.values()),
            strict=True,
        )
        ours, theirs = (f"http://127.0.0.1:{port}" for port in ports)
        with closing(http.client.HTTPConnection("127.0.0.1", int(ports[0]))) as connection:
            connection.request("GET", f"/?token={tokens[0]}")
            cookie = connection.getresponse().getheader("Set-Cookie").partition(";")[0]
            connection.request("GET", "/")
            assert tokens[0] not in str(connection.getresponse().getheaders())
        for url, path in ((ours, "/"), (ours, "/api/runs"), (theirs, "/"), (theirs, "/data/runs")):
            for query, cookies in (("", ""), ("?token=", ""), ("?token=%C3%A9", ""), ("", cookie[:-1])):
                status, text = fetch(url, path + query, Cookie=cookies)
                assert status == 403 and "with its token" in text
            with urllib.request.urlopen(f"{url}{path}?token={tokens[1]}") as response:
                assert response.status == 200
        assert fetch(ours, "/api/runs", Cookie=f"other=[1 2]; {cookie}")[0] == 200
        assert fetch(theirs, "/data/runs", Cookie=cookie)[0] == 200


def test_a_refresh_rereads_only_what_changed(opened):
    folders = write_group("a", range(20))
    live = Live(Path("runs"))
    live.comparison({})
    (changed := folders[3] / "summary.json").write_text("{")
    opened.clear()
    assert sum(row["status"] == "unreadable" for row in live.runs()["rows"]) == 1
    live.comparison({})
    assert opened == [changed.resolve()]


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

        assert fetch(theirs, "/data/runs", Host="rebound.invalid")[0] == 403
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
