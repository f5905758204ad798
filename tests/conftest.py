import logging
import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from bitmill.cluster.capacity import Capacity, Node
from bitmill.cluster.environment import token_file
from bitmill.cluster.session import RaySession
from support.workers import WorkerPool

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["HF_HUB_OFFLINE"] = "1"  # Real weights come from the cache, or their tests are skipped.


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
    with RaySession(None, log, capacity=Capacity((Node(cpus=3, gpus=1),), "this machine")) as session:
        yield session


@pytest.fixture
def address(_shared_ray, monkeypatch):
    """The one real Ray that the tests share, and the way in. It counts three CPUs and a GPU."""
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(token_file(_shared_ray.folder)))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    return _shared_ray.address
