import gc
import json
import logging
import os
import sys
from pathlib import Path

# OpenMP's threads would spin while they wait, which on shared cores makes a run several times slower.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime before bitmill does.

import pytest
import torch
from hypothesis import settings

from bitmill.cluster import fork_server
from bitmill.cluster.capacity import Capacity, Node
from bitmill.cluster.environment import token_file
from bitmill.cluster.session import RaySession
from support.workers import WorkerPool

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["HF_HUB_OFFLINE"] = "1"  # Real weights come from the cache, or their tests are skipped.
os.fsync = lambda descriptor: None  # It only matters when the power fails, and a small run waits for a dozen.


def pytest_collection_modifyitems(items):
    """Ray's tests come first. One process then gets them all, and an idle one takes from the other end."""
    items.sort(key=lambda item: item.get_closest_marker("ray") is None)


def pytest_collection_finish():
    gc.freeze()  # No collection then walks through all that was imported.


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, where the default `runs`, downloads and caches also land."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BITMILL_DATA", str(tmp_path / ".data-home"))


@pytest.fixture(autouse=True)
def _on_the_cpu(request, monkeypatch):
    """Outside `tests/gpu`, `device: auto` finds no card, since those tests give their models CPU tensors."""
    if request.path.parent.name != "gpu":
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture(autouse=True)
def _plain_logger():
    """The command line takes bitmill's logger over."""
    log = logging.getLogger("bitmill")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture
def undrawn(monkeypatch):
    """For tests that make a report, and are not about its figures. Drawing those takes seconds."""
    monkeypatch.setattr("bitmill.report.render.figures.figure_files", lambda data: {})


@pytest.fixture(scope="session")
def pool():
    with WorkerPool(3) as workers:
        yield workers


@pytest.fixture(scope="session")
def _shared_ray(tmp_path_factory):
    log = tmp_path_factory.mktemp("ray") / "ray.log"
    os.environ["PATH"] = (
        f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # For a job's `python`.
    )
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (Else its workers starve beside the other tests.)
    with RaySession(None, log, capacity=Capacity((Node(cpus=3, gpus=1),), "this machine")) as session:
        yield session


@pytest.fixture
def address(_shared_ray, monkeypatch):
    """The one real Ray that the tests share, and the way in. It counts three CPUs and a GPU."""
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(token_file(_shared_ray.folder)))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # A driver that joins by address would start each worker afresh. A submitted job's still does.
    forks = {"runtime_env": fork_server.runtime_env(str(_shared_ray.folder))}
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(forks))
    return _shared_ray.address
