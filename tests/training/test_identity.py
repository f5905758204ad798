from pathlib import Path

import yaml

from bitmill.commands.catalog import REGISTRIES
from bitmill.config.settings import Component, Incidental, Settings
from bitmill.experiment.schema import Experiment
from bitmill.recipes.supervised import Supervised
from bitmill.runs.folder import run_id
from support.experiments import settings_of

BARE = {"data": "digits", "model": "fcn"}


def id_of(**settings):
    experiment = settings_of(BARE | settings)
    return experiment.id(experiment.data.load().fingerprint)


def test_golden_ids():
    """These must never change unless a revision is raised: users' finished runs would train again."""
    assert id_of() == "4d0767cd7bdc"
    exchange = {"name": "parameter-server", "users": 8, "compressor": {"name": "topk", "ratio": 64}}
    assert (
        id_of(recipe="binarized", optimizer={"name": "adam", "lr": 3e-3}, exchange=exchange) == "e88ab4badf2d"
    )


def current_defaults():
    """Of the settings that count in ids."""

    def counted(settings):
        fields, resolved = type(settings).model_fields, settings.resolved()
        return {
            key: counted(value)
            if isinstance(value, Settings) and not isinstance(value, Component)
            else resolved[key]
            for key, value in settings
            if Incidental not in fields[key].metadata and not isinstance(value, Component)
        }

    return {"top": counted(settings_of(BARE))} | {
        f"{kind}={name}": counted(component())
        for kind, registry in REGISTRIES.items()
        for name, component in registry.components.items()
        if component.model_fields
    }


def test_defaults_stay_as_they_are():
    """Ids leave defaults out, so a changed default would give an old id to a new result."""
    assert current_defaults() == yaml.safe_load(Path(__file__).with_name("defaults.yaml").read_text())


def test_how_and_where_it_runs_does_not_count():
    incidental = {
        "name": "other",
        "threads": 2,
        "device": "cpu",
        "checkpoints": {"minutes": 1},
        "stop_after_steps": 1,
    }
    assert id_of(**incidental, epochs=10, optimizer={"name": "sgd", "lr": 0.1}) == id_of()
    assert id_of(workers=2) == id_of(exchange={"users": 2}) != id_of()
    here, there = (settings_of(BARE | {"data": {"name": "mnist", "root": root}}) for root in "ab")
    assert here.id("same") == there.id("same") != there.id("other")


def test_whatever_changes_the_result_counts(monkeypatch):
    ids = [
        id_of(),
        id_of(seed=1),
        id_of(epochs=9),
        id_of(batch_size=64),
        id_of(model="cnn"),
        id_of(recipe="binarized"),
        id_of(schedule="step"),
        id_of(optimizer={"momentum": 0}),
        id_of(exchange="parameter-server"),
        id_of(exchange={"name": "parameter-server", "compressor": "topk"}),
        id_of(data={"name": "digits", "val_size": 100}),
        id_of(data={"name": "digits", "augment": {"flip": True}}),
    ]
    monkeypatch.setattr(Supervised, "revision", 2)
    assert len({*ids, id_of()}) == len(ids) + 1


def test_a_setting_added_later_leaves_ids_alone_at_its_default():
    class Later(Experiment):
        novelty: float = 0.5

    settings = settings_of(BARE)
    assert run_id(Later(**dict(settings)).identity()) == run_id(settings.identity())
    assert run_id(Later(**dict(settings), novelty=1.0).identity()) != run_id(settings.identity())
