"""Against a real S3 server, SeaweedFS, on 127.0.0.1."""

import json
import os
import shutil
import socket
import subprocess
import urllib.request
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import bitmill
from bitmill.config.yaml_text import to_yaml
from bitmill.runs.mirror import Mirror
from support.command import start, wait_for
from support.experiments import TINY, folder_of, outcome, train, write

WEED = shutil.which(
    "weed", path=f"{Path(__file__).parents[2] / '.venv/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}"
)


def free_ports(count):
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    if WEED is None:
        pytest.skip("needs SeaweedFS's weed")
    folder = tmp_path_factory.mktemp("s3")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(8), strict=True))
    user = {
        "name": "tester",
        "credentials": [{"accessKey": "key", "secretKey": "secret"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    options = {
        "ip": "127.0.0.1",
        "dir": folder,
        "s3.config": write(folder / "s3.json", json.dumps({"identities": [user]})),
    }
    options |= {
        "s3": "true",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
    }
    options |= {"master.electionTimeout": "1s", "master.raftHashicorp": "true", "volume.minFreeSpace": 0}
    command = [WEED, "server", *(f"-{key}={value}" for key, value in (options | ports).items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):

        def answers():
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{ports['s3.port']}/healthz"):
                return True

        try:
            wait_for(answers, server)
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            server.kill()


@pytest.fixture
def mirror(endpoint, monkeypatch):
    from pyarrow.fs import S3FileSystem

    variables = {
        "ACCESS_KEY_ID": "key",
        "SECRET_ACCESS_KEY": "secret",
        "REGION": "us-east-1",
        "ENDPOINT_URL": endpoint,
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    S3FileSystem(region="us-east-1", endpoint_override=endpoint, allow_bucket_creation=True).create_dir(
        "bucket"
    )
    return f"s3://bucket/{uuid.uuid4().hex}"


def test_a_killed_run_whose_disk_is_gone_continues_exactly_from_its_mirror(mirror):
    write(
        "net.py",
        """
        import pathlib, time
        from torch import nn

        class Net(nn.Sequential):
            passes = 0

            def forward(self, x):
                self.passes += self.training and len(x) > 2
                while self.passes > 10 and pathlib.Path("stuck").exists():
                    time.sleep(0.1)
                return super().forward(x)

        def build(): return Net(nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 10))
        """,
    )
    stuck, settings = write("stuck", ""), TINY | {"model": "net.py:build"}
    process = start("run", write("e.yaml", to_yaml(settings)), "--local", "--mirror", mirror)
    try:
        folder = wait_for(lambda: next(Path().glob("runs/tiny/*/summary.json"), None), process).parent
        wait_for(
            lambda: (Mirror(mirror)._summary(folder_of({"run_dir": folder})) or {}).get("steps") == 8, process
        )
    finally:
        process.kill()
        process.communicate()
    shutil.rmtree("runs")
    stuck.unlink()
    resumed = bitmill.run(settings, local=True, mirror=mirror)
    assert [each["first_step"] for each in resumed["provenance"]["attempts"]] == [0, 8]
    assert outcome(resumed) == outcome(train(out="whole", **settings))

    restored = bitmill.run(settings, out="elsewhere", local=True, mirror=mirror)
    assert restored | {"run_dir": ""} == resumed | {"run_dir": ""}
    assert bitmill.evaluate(restored["run_dir"])["test/top1"] == resumed["metrics"]["test/top1"]


@pytest.mark.parametrize("kind", ["s3", "file"])
def test_a_sweep_is_restored_and_an_older_disk_never_overwrites_its_mirror(kind, request):
    mirror = request.getfixturevalue("mirror") if kind == "s3" else Path("copy").absolute().as_uri()
    settings = TINY | {"sweep": {"seeds": 2}}
    bitmill.sweep(settings, ["stop_after_steps=3"], out="old", local=True)
    finished = bitmill.sweep(settings, local=True)
    bitmill.sweep(settings, local=True, mirror=mirror)
    for out in ("old", "new"):
        restored = bitmill.sweep(settings, ["stop_after_steps=1"], out=out, local=True, mirror=mirror)
        assert list(map(outcome, restored)) == list(map(outcome, finished))
    assert len(list(Path("old/tiny/.replaced").iterdir())) == 2

    assert bitmill.run(TINY, ["stop_after_steps=2"], local=True, mirror=mirror, fresh=True)["steps"] == 2
    assert bitmill.run(TINY, ["stop_after_steps=1"], out="third", local=True, mirror=mirror)["steps"] == 3


def test_a_mirror_that_cannot_be_written_is_refused_before_training(mirror, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    for place, part in ((mirror, "cannot write to s3://bucket"), ("backup", "must be a URL")):
        with pytest.raises(bitmill.InputError, match=part):
            bitmill.run(TINY, local=True, mirror=place)
    assert not Path("runs").exists()


def test_a_failed_upload_loses_nothing_and_the_same_command_makes_up_for_it():
    obstacle, mirror = (
        Path("copy/tiny", train(out="whole")["id"], "checkpoints"),
        Path("copy").absolute().as_uri(),
    )
    write(obstacle / "last.pt/in the way/.hidden", "")
    with pytest.raises(bitmill.MirrorFailed):
        bitmill.run(TINY, local=True, mirror=mirror)
    shutil.rmtree(obstacle)
    assert len(bitmill.run(TINY, local=True, mirror=mirror)["provenance"]["attempts"]) == 1
    assert (obstacle / "last.pt").is_file()


@pytest.mark.parametrize("loss", ["purged", "cut"])
def test_a_lost_local_checkpoint_comes_back_from_the_mirror_and_never_replaces_it(loss):
    mirror = Path("copy").absolute().as_uri()
    folder = folder_of(bitmill.run(TINY, ["stop_after_steps=11"], local=True, mirror=mirror))
    if loss == "purged":
        shutil.rmtree(folder.path / "checkpoints")
    else:
        os.truncate(folder.checkpoint_file("last"), 100)
        (uploader := Mirror(mirror)).follow(folder)
        assert "is damaged" in uploader.catch_up()
    assert bitmill.run(TINY, ["stop_after_steps=1"], local=True, mirror=mirror)["steps"] == 12


def test_what_runs_depend_on_is_mirrored_too():
    mirror, before = Path("copy").absolute().as_uri(), write("pre.yaml", to_yaml(TINY | {"name": "pre"}))
    bitmill.run(before, local=True)
    settings = TINY | {"init_from": before, "recipe": {"name": "binarized", "order": "ascending"}}
    bitmill.run(settings, local=True, mirror=mirror)
    stamps = {file: file.stat().st_mtime_ns for file in Path("copy").glob("*/*/checkpoints/last.pt")}
    bitmill.run(settings, ["recipe.order=descending"], out="new", local=True, mirror=mirror)
    assert len(stamps) == 4 and {file: file.stat().st_mtime_ns for file in stamps} == stamps


def test_a_search_s_labels_come_back_and_never_replace_those_that_are_here():
    def restored(out):
        mirror = Mirror(Path("copy").absolute().as_uri())
        mirror.restore_all(Path(out, "tiny"))
        assert mirror.catch_up() is None
        return Path(out, "tiny/to-label.csv")

    assert not restored("a").exists()
    Path("a/tiny/to-label.csv").write_text("some labels")
    assert restored("a").read_text() == restored("b").read_text() == "some labels"
    Path("b/tiny/to-label.csv").write_text("more labels")
    assert restored("b").read_text() == restored("c").read_text() == "more labels"


def test_an_older_disk_does_not_shorten_a_search():
    mirror = Path("copy").absolute().as_uri()
    block = {"space": {"optimizer.lr": {"uniform": [0.01, 0.1]}}, "search": "optuna"}
    for out, samples in (("a", 1), ("b", 3), ("a", 1)):
        bitmill.sweep(
            TINY | {"epochs": 1, "sweep": block | {"samples": samples}}, out=out, local=True, mirror=mirror
        )
    assert len(json.loads(Path("copy/tiny/sweep.json").read_text())["searched"]) == 3


@pytest.mark.parametrize("url", ["nosuch://key:SECRET@bucket/runs", "nosuch://bucket?secret_key=SECRET"])
def test_credentials_in_the_url_are_refused_and_not_repeated(url):
    with pytest.raises(bitmill.InputError, match="no credentials") as caught:
        bitmill.run(TINY, local=True, mirror=url)
    assert "SECRET" not in str(caught.value).replace("AWS_SECRET", "")
