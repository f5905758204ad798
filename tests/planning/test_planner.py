"""Planning does nothing twice, and nothing that is not needed."""

from pathlib import Path

import pytest

import bitmill
from bitmill.config.sources import read_source
from bitmill.config.yaml_text import to_yaml
from bitmill.data.source import DataSource
from bitmill.planning.planner import Planner
from support.experiments import TINY, train, write

COUNTING_NET = """
    from pathlib import Path
    from torch import nn

    def build(num_classes):
        Path("built").touch()
        return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))
"""


def test_a_finished_run_and_the_one_that_it_starts_from_are_found_without_building_a_model():
    settings = TINY | {"model": f"{write('net.py', COUNTING_NET)}:build", "epochs": 1}
    settings["init_from"] = write("first.yaml", to_yaml(settings))
    summary = train(**settings)
    Path("built").unlink()
    assert train(**settings) == summary and not Path("built").exists()


def test_images_are_loaded_once_and_normalised_as_each_point_says(monkeypatch):
    start = train(data=TINY["data"] | {"mean": [0.25], "std": [0.5]}, epochs=1)["run_dir"]
    loads, load = [], DataSource.load
    monkeypatch.setattr(DataSource, "load", lambda *arguments: loads.append(1) or load(*arguments))
    planner = Planner(read_source(TINY | {"init_from": start}), "runs")

    def data_at(**changes):
        return planner.data(planner.plan(read_source({}, {"data": changes}).overrides).experiment)

    assert data_at(label_budget=30).normalization.mean == (0.25,)
    other = data_at(mean=[0.75], std=[2], augment={"flip": True})
    assert (other.normalization.mean, other.normalization.std, len(other.train)) == ((0.75,), (2,), 100)
    assert len(loads) == 1
    with pytest.raises(bitmill.InputError, match="has 2 values"):
        data_at(mean=[0.1, 0.2])


def test_widths_that_convert_alike_share_a_dry_run_and_others_do_not():
    planner = Planner(read_source(TINY | {"model": "cnn", "recipe": "quantized"}), "runs")
    three, four, in_float = (
        planner.plan(read_source({}, {"recipe.bits": bits}).overrides).dry_run for bits in (3, 4, 32)
    )
    assert three is four and len(in_float.shapes) < len(four.shapes)
