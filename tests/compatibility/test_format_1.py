"""Files that the release 37f598c wrote, by way of `write_format_1.py`, open whole."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import bitmill
from bitmill.config.grid import assignments_of, read_grid
from bitmill.config.sources import read_source
from bitmill.experiment.reading import read_experiment
from bitmill.report.analysis.index import list_runs
from support.experiments import assert_close, folder_of
from support.tune import assert_grid_agrees

RELEASED = Path(__file__).with_name("format-1")


@pytest.fixture(autouse=True)
def _released_files(_own_folder):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def released(name):
    return list_runs(Path("runs", name))


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_every_point_of_the_shipped_experiments_keeps_its_id_unless_its_result_changed(release):
    for name, ids in json.loads((RELEASED.with_name(release) / "shipped-ids.json").read_text()).items():
        source = read_source(name)
        points = grid.points() if (grid := read_grid(source)) else [()]
        for point, old in zip(points, ids, strict=True):
            experiment = read_experiment(source, assignments_of(point))[0]
            method = experiment.resolved()[experiment.low_bit_key] or {}
            is_new = experiment.is_federated or method.get("name") in ("quantized", "post-training")
            is_new |= getattr(experiment.exchange, "compressor", experiment.exchange).name == "hsq"
            assert (experiment.id("data") == old) != is_new


def test_a_finished_run_is_found_and_today_gives_the_same():
    [old] = released("finished")
    assert bitmill.run("finished.yaml", local=True) == old == bitmill.run(old["run_dir"], local=True)
    new = bitmill.run("finished.yaml", local=True, out="anew")
    assert (new["id"], new["group"], new["layers"]) == (old["id"], old["group"], old["layers"])
    assert new.keys() >= old.keys() and new["metrics"].keys() >= old["metrics"].keys()
    assert new["model_bytes"] == old["model_bytes"]
    assert_close(new, old)


def test_a_quantized_run_whose_steps_leapt_freely_is_trained_again_and_not_averaged_with_new_ones(undrawn):
    [old] = released("quantized")
    new = bitmill.run("quantized.yaml", local=True)
    assert new["id"] != old["id"] and new["group"] != old["group"] and old in released("quantized")
    [section] = bitmill.compare("runs/quantized")["sections"]
    assert len(section["rows"]) == 2


@pytest.mark.parametrize(("name", "code"), [("finished", ["model=net.py:build"]), ("quantized", [])])
def test_its_checkpoint_and_its_export_score_as_they_did(name, code):
    [old], file = released(name), f"{name}.safetensors"
    for scores in (bitmill.evaluate(old["run_dir"]), bitmill.evaluate(file, code)):
        assert scores["test/loss"] == pytest.approx(old["metrics"]["test/loss"], rel=1e-3)
    bitmill.export(old["run_dir"], "again.safetensors")
    old_network, new_network = (bitmill.load(each, code).network for each in (file, "again.safetensors"))
    torch.testing.assert_close(old_network.state_dict(), new_network.state_dict())


def test_a_stopped_run_goes_on_from_its_step():
    [old] = released("stopped")
    lines = folder_of(old).metrics()
    resumed = bitmill.run("stopped.yaml", local=True)
    assert resumed["id"] == old["id"] and folder_of(resumed).metrics()[:1] == lines
    assert [each["first_step"] for each in resumed["provenance"]["attempts"]] == [0, 6]
    assert_close(resumed, bitmill.run("stopped.yaml", local=True, out="whole"))


@pytest.mark.parametrize("name", ["swept", "searched"])
def test_a_sweep_repeats_nothing_and_is_reported(name):
    old = {each["id"]: each["updated"] for each in released(name)}
    [section] = bitmill.compare(f"runs/{name}")["sections"]
    assert len(section["rows"]) == {"swept": 3, "searched": 2}[name]
    assert {each["id"]: each["updated"] for each in bitmill.sweep(f"{name}.yaml", local=True)} == old


def test_a_search_is_widened():
    old = {each["id"] for each in released("searched")}
    wider = {each["id"] for each in bitmill.sweep("searched.yaml", ["sweep.samples=3"], local=True)}
    assert old < wider and len(wider) == 3


def test_a_sweep_gives_a_result_grid():
    members = json.loads(Path("runs/swept/sweep.json").read_text())["members"]
    places = {each["id"]: each for each in members}
    assert_grid_agrees([each | {"sweep": places[each["id"]]} for each in released("swept")])
