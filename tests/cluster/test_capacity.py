import re

import pytest
import torch

from bitmill import InputError
from bitmill.cluster.capacity import Capacity, Node, this_machine
from bitmill.planning.nodes import unfitness
from bitmill.runs.gpus import why_gpus_fail
from bitmill.runs.node_facts import node_facts
from bitmill.runs.placement import Placement


def cluster(*nodes):
    return Capacity(tuple(Node(*node) for node in nodes), "the cluster")


@pytest.mark.parametrize(
    ("nodes", "asked", "expected"),
    [
        ([(8, 0)], (2, None, "auto", 1), Placement(2, 4, "cpu", 1)),
        ([(8, 0)], (1, None, "auto", 100), Placement(1, 1, "cpu", 8)),
        ([(8, 0)], (3, None, "auto", 100), Placement(3, 1, "cpu", 2)),
        ([(8, 0)], (1, 3, "auto", 100), Placement(1, 3, "cpu", 2)),
        ([(3, 0), (3, 0)], (3, None, "auto", 1), Placement(3, 1, "cpu", 1)),
        ([(0, 0), (4, 1), (4, 1)], (1, None, "auto", 9), Placement(1, 4, "cuda", 2)),
        ([(4, 1)], (4, None, "cpu", 1), Placement(4, 1, "cpu", 1)),
    ],
)
def test_workers_never_exceed_the_machines(nodes, asked, expected):
    assert cluster(*nodes).place(*asked) == expected


@pytest.mark.parametrize(
    ("nodes", "asked", "part"),
    [
        ([(2, 0)], (3, None, "auto"), "workers: 3 workers need a CPU each, and the cluster has 2 CPUs"),
        ([(8, 1)], (2, None, "auto"), "has 1 GPUs and 8 CPUs"),
        ([(2, 0), (2, 0)], (1, 3, "auto"), "threads: 1 x 3"),
        ([(2, 0)], (1, None, "cuda"), "device: is cuda, but the cluster has no GPU"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_numbers(nodes, asked, part):
    with pytest.raises(InputError, match=part):
        cluster(*nodes).place(*asked)


def test_the_users_state_limits_how_many_runs_fit():
    nodes = cluster((4, 0, 10e9), (4, 0, 10e9))
    assert nodes.runs_that_fit(Placement(2, 1, "cpu"), per_worker=1e9, per_checkpoint=2e9) == 5
    with pytest.raises(InputError, match=r"need 12\.0 GB on one node, and the cluster has 10\.0 GB"):
        nodes.runs_that_fit(Placement(2, 1, "cpu"), per_worker=4e9, per_checkpoint=8e9)
    with pytest.raises(InputError, match="on each GPU"):
        cluster((4, 1, 99e9, 3e9)).runs_that_fit(Placement(1, 1, "cuda"), per_worker=4e9, per_checkpoint=4e9)


def test_trials_share_a_gpu_by_their_fractions():
    placement = cluster((8, 2)).place(1, None, "auto", 100, gpu_share=1 / 3)
    assert (placement.concurrency, placement.worker_resources) == (6, {"CPU": 1, "GPU": 0.3333})


@pytest.fixture
def _cards_that_fail(monkeypatch):
    """torch counts two, and the real trial finds none to compute on."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    why_gpus_fail.cache_clear()
    yield
    why_gpus_fail.cache_clear()


@pytest.mark.usefixtures("_cards_that_fail")
def test_cards_that_torch_cannot_use_are_left_out_with_the_cause(caplog, monkeypatch, tmp_path):
    cause = why_gpus_fail()
    assert "CUDA" in cause or "NVIDIA" in cause
    assert this_machine().place(1, 1, "cpu").device == "cpu" and not caplog.text
    assert {this_machine().place(1, 1, "auto").device for _ in range(2)} == {"cpu"}
    assert caplog.text.count(cause) == 1
    with pytest.raises(InputError, match=f"is cuda, but torch .* cannot compute .*{re.escape(cause)}"):
        this_machine().place(1, 1, "cuda")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert node_facts(tmp_path, True, {"CPU": 4, "GPU": 2})["cannot_use_its_gpus"] == cause


@pytest.mark.parametrize(
    ("uses_gpus", "gpus", "is_refused"), [(True, 1, True), (False, 1, False), (True, 0, False)]
)
def test_a_gpu_node_with_a_cpu_build_of_torch_is_refused(uses_gpus, gpus, is_refused, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.version, "cuda", None)
    (marker := tmp_path / "marker").touch()
    problem = unfitness(node_facts(marker, uses_gpus, {"CPU": 4, "GPU": gpus}), tmp_path)
    assert "built for CPUs alone" in problem if is_refused else problem is None
