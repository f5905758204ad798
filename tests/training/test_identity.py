import pytest

from bitmill.launch.catalog import REGISTRIES
from bitmill.recipes.supervised import Supervised
from bitmill.runs.folder import run_id
from bitmill.training.experiment import Experiment
from support.experiments import settings_of

BARE = {"data": "digits", "model": "fcn"}


def id_of(**settings):
    experiment = settings_of(BARE | settings)
    return experiment.id(experiment.data.load().fingerprint)


def test_golden_ids():
    """These must never change unless a revision is raised: users' finished runs would train again."""
    assert id_of() == "f22931f1bc69"
    exchange = {"name": "parameter-server", "users": 8, "compressor": {"name": "topk", "ratio": 64}}
    assert (
        id_of(recipe="binarized", optimizer={"name": "adam", "lr": 3e-3}, exchange=exchange) == "52a544809f5b"
    )


DEFAULTS = {
    "top": {"epochs": 10, "batch_size": 128, "seed": 0},
    "recipe=binarized": {"epochs_per_layer": 1, "order": "forward"},
    "recipe=simsiam": {
        "dim": 2048,
        "projector_dim": None,
        "predictor_dim": None,
        "projector_layers": 3,
        "fixed_predictor_lr": True,
        "views": {"min_area": 0.2, "jitter": 0.4, "flip": True},
        "knn_k": 200,
        "knn_temperature": 0.1,
    },
    "data=digits": {
        "val_size": 200,
        "train_size": None,
        "image_size": None,
        "augment": {"crop_padding": 0, "flip": False},
    },
    "data=mnist": {
        "val_size": 5000,
        "train_size": None,
        "image_size": None,
        "augment": {"crop_padding": 0, "flip": False},
    },
    "data=fashion-mnist": {
        "val_size": 5000,
        "train_size": None,
        "image_size": None,
        "augment": {"crop_padding": 0, "flip": False},
    },
    "optimizer=sgd": {"lr": 0.1, "weight_decay": 0.0001, "decay_batch_norm": False, "momentum": 0.9},
    "optimizer=adam": {
        "lr": 0.001,
        "weight_decay": 0.0,
        "decay_batch_norm": False,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-08,
    },
    "schedule=constant": {"warmup_epochs": 0},
    "schedule=step": {"warmup_epochs": 0, "milestones": [30, 60, 80], "gamma": 0.1},
    "schedule=cosine": {"warmup_epochs": 0, "end_lr": 0.0},
    "exchange=allreduce": {"users": None},
    "exchange=parameter-server": {
        "users": None,
        "compressor": {"name": "none"},
        "error_feedback": False,
        "bypass_size": 1000,
    },
    "compressor=topk": {"ratio": 256.0},
}


@pytest.mark.parametrize("name", DEFAULTS)
def test_defaults_stay_as_they_are(name):
    """Ids leave defaults out, so a changed default would give an old id to a new result."""
    key, _, component = name.partition("=")
    settings = REGISTRIES[key].find(component)().resolved() if component else settings_of(BARE).resolved()
    assert {key: settings[key] for key in DEFAULTS[name]} == DEFAULTS[name]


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
