import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator
from typer.testing import CliRunner

from bitmill.cli.main import app
from bitmill.commands.catalog import REGISTRIES
from bitmill.config.errors import InputError
from bitmill.config.grid import read_grid
from bitmill.config.minimize_settings import read_goal
from bitmill.config.sources import read_source, shipped_experiments
from bitmill.experiment.reading import read_experiment
from bitmill.search.minimize.ladders import ladder_of
from support.experiments import DROPOUT_NET, train, write

RELEASED = Path(__file__).parents[1] / "compatibility/format-1"
BASE = "data: digits\nmodel: fcn\n"


@pytest.fixture(scope="module")
def schema():
    return json.loads(CliRunner().invoke(app, ["schema"], catch_exceptions=False).stdout)


def complaints(schema, text):
    """PyYAML reads YAML 1.1, to which `1e-3` is text."""
    return [error.message for error in Draft7Validator(schema).iter_errors(yaml.safe_load(text))]


def read(text):
    write("net.py", DROPOUT_NET)
    source = read_source(write("e.yaml", text))
    grid, _ = read_grid(source), ladder_of(read_goal(source).settings.cost or "model_bytes")
    for point in grid.points() if grid else [()]:
        read_experiment(source, [each for choice in point for each in choice.assignments])


def test_it_is_a_valid_schema_with_descriptions_and_defaults(schema):
    Draft7Validator.check_schema(schema)
    assert all(each["description"] for each in schema["properties"].values())
    rate = schema["definitions"]["Adam"]["properties"]["lr"]
    assert (rate["default"], rate["description"].startswith("The learning rate")) == (0.001, True)
    assert schema["definitions"]["Cifar10"]["properties"]["augment"]["default"]["flip"] is True


def test_shipped_experiments_and_a_releases_files_are_valid(schema):
    files = [*shipped_experiments().values(), *RELEASED.rglob("*.yaml")]
    found = {file: complaints(schema, file.read_text(encoding="utf-8")) for file in files}
    assert {file: each for file, each in found.items() if each} == {}


def test_a_runs_own_file_is_valid(schema):
    write("net.py", DROPOUT_NET)
    summary = train(
        model={"name": "net.py:build", "width": 8},
        exchange={"name": "parameter-server", "users": 2},
        epochs=1,
    )
    assert complaints(schema, Path(summary["run_dir"], "experiment.yaml").read_text()) == []


def test_every_component_is_valid_with_its_defaults_written_out(schema):
    for key, registry in REGISTRIES.items():
        of_choice = Draft7Validator({"$ref": f"#/definitions/{key}", "definitions": schema["definitions"]})
        for name, component in registry.components.items():
            assert of_choice.is_valid(name) and of_choice.is_valid(component().resolved()), name


@pytest.mark.parametrize(
    "text",
    [
        BASE + "optimizer: {name: adam, lr: 1e-3, no_decay: bias}\nepochs: 1e1\nname: 2024",
        BASE + "optimizer: {nesterov: 'yes'}\nlow_bit: null\npatience: none\ntarget: {val/top1: 97}",
        "data: multifractal_32_wo-bg\nmodel: {name: torchvision/resnet18, pretrained: false}",
        "extends: quickstart\nexchange: {users: 4}\nsweep: {space: {exchange.compressor: null}}",
        "data: digits\nmodel: {name: net.py:build, width: 8}\nsweep: {space: {model.width: [8, 16]}}",
        BASE + "sweep: {space: {optimizer.lr: {log_uniform: [1e-4, 1]}, optimizer: {momentum: [0, 0.9]}}}",
        BASE + "sweep: {variants: {a: {}, b: {optimizer.name: adam}}, callbacks: [mlflow, tune/CSV]}",
        BASE + "sweep: {seeds: [1, 2], early_stopping: {name: tune/MedianStoppingRule, grace_period: 2}}",
        BASE + "minimize: {within: 0.5, ladder: [{init_from: baseline, recipe: {name: post-training}}]}",
    ],
)
def test_it_accepts_what_the_reader_accepts(schema, text):
    read(text)
    assert complaints(schema, text) == []


@pytest.mark.parametrize(
    "text",
    [
        "data: digits",
        "data: digit\nmodel: fcn",
        "data: {val_size: 10}\nmodel: fcn",
        "data: {name: digits, augment: {flips: true}}\nmodel: fcn",
        "extends: quickstart\nexchange: {user: 4}",
        BASE + "epoch: 3",
        BASE + "epochs: -1",
        BASE + "epochs: null",
        BASE + "optimizer: {name: adam, momentum: 0.9}",
        BASE + "optimizer: {lr: fast}",
        BASE + "recipe: {bits: 4}",
        BASE + "exchange: {name: ring, compressor: {name: topk, ration: 4}}",
        BASE + "sweep: {seed: 3}",
        BASE + "sweep: {space: {optimizer.rate: [1, 2]}}",
        BASE + "sweep: {space: {optimizer: [adam, adan]}}",
        BASE + "sweep: {variants: {long: {epoch: 20}}}",
        BASE + "minimize: {cost: size}",
    ],
)
def test_it_refuses_what_the_reader_refuses(schema, text):
    with pytest.raises(InputError):
        read(text)
    assert complaints(schema, text)
