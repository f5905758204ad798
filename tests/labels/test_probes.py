"""Probes of frozen features."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

import bitmill
from bitmill.data.cache import data_home
from bitmill.labels import logistic, propagation
from bitmill.recipes.feature_probes import FittedClassifier
from support.experiments import TINY, outcome, small_recipe, train
from support.photos import write_classes

DATA = {"name": "digits", "train_size": 300, "val_size": 50}


@pytest.mark.parametrize("is_held", [True, False])
def test_the_fit_is_scikit_learns(monkeypatch, is_held):
    monkeypatch.setattr(logistic, "_MOST_HELD_VALUES", 10**6 * is_held)
    random = np.random.default_rng(0)
    labels = random.choice([0, 1, 3], 90)
    features = (5 + random.normal(size=(90, 6)) + np.eye(6)[labels]).astype(np.float32)
    layer = logistic.fit_logistic(features, np.arange(60), labels[:60], 4, penalty=0.5)
    scaled = (features - features.mean(0)) / np.sqrt(features.var(0).sum())
    expected = LogisticRegression(C=2, tol=1e-8).fit(scaled[:60], labels[:60]).predict_proba(scaled)
    got = torch.from_numpy(features @ layer.weight.T + layer.bias).softmax(1).numpy()
    np.testing.assert_allclose(got, np.insert(expected, 2, 0, axis=1), atol=5e-3)


def test_damaged_features_are_taken_again():
    settings = {"model": "cnn", "data": DATA, "recipe": "label-propagation"}
    first = train(**settings)
    files = {file: file.read_bytes() for file in data_home().glob("cache/*.npy")}
    for file, content in files.items():
        file.write_bytes(content[:200] + bytes(len(content) - 300) + content[-100:])
    assert files and outcome(train(out="again", **settings)) == outcome(first)
    assert all(file.read_bytes() == content for file, content in files.items())


def test_a_probe_keeps_to_the_runs_threads(monkeypatch):
    seen, log_softmax = set(), logistic.special.log_softmax

    def watched(*arguments):
        seen.update(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")
        return log_softmax(*arguments)

    before = train(model="cnn", data=DATA)["run_dir"]
    monkeypatch.setattr(logistic.special, "log_softmax", watched)
    with threadpool_limits(3, "blas"):
        train(model="cnn", data=DATA, recipe="logistic-probe", init_from=before, threads=1)
    assert seen == {1}


def test_labels_spread_along_rings_that_no_line_separates():
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    ring = np.stack([np.cos(angles), np.sin(angles)], 1)
    points = np.concatenate([ring, 2 * ring, ring + 50]).astype(np.float32)
    graph = propagation.neighbour_graph(points, propagation.nearest_neighbours(points, 6))
    classes = propagation.propagate(graph, np.array([0, 150]), np.array([7, 2]), 100)
    assert classes.tolist() == [7] * 100 + [2] * 100 + [-1] * 100


def test_approximate_neighbours_are_nearly_exact_and_never_the_image_itself(monkeypatch):
    points = np.random.default_rng(0).normal(size=(2500, 4)).astype(np.float32).repeat(2, 0)
    exact = propagation.nearest_neighbours(points, 5)
    monkeypatch.setattr(propagation, "_MOST_EXACT", 100)
    found = propagation.nearest_neighbours(points, 5)
    assert (exact[:, 0] == np.arange(5000) ^ 1).all() and (found != np.arange(5000)[:, None]).all()
    assert (np.sort(found) == np.sort(exact)).mean() > 0.95


def test_a_curve_of_budgets_seeds_and_methods_costs_one_pass(monkeypatch):
    before, images, features = train(model="cnn", data=DATA)["run_dir"], [], FittedClassifier.features
    monkeypatch.setattr(
        FittedClassifier, "features", lambda self, some: images.append(len(some)) or features(self, some)
    )
    space = {"data.label_budget": [10, 100], "recipe": ["logistic-probe", "label-propagation"]}
    data = DATA | {"label_choice": "typical"}
    curve = TINY | {"model": "cnn", "data": data, "init_from": before, "sweep": {"space": space, "seeds": 2}}
    summaries = bitmill.sweep(curve, out="curve", local=True)
    assert len(summaries) == 8 and sum(images) == 300 + 50 + 360 + 4 * 2  # Each point has a dry run.
    assert sorted(each["metrics"]["labels"] for each in summaries) == [10] * 4 + [100] * 4
    best = summaries[0]
    assert best["metrics"]["test/top1"] > 75
    assert bitmill.evaluate(best["run_dir"])["test/top1"] == best["metrics"]["test/top1"]


def test_other_weights_get_other_features_and_workers_agree(pool):
    settings = {"model": "cnn", "data": DATA | {"label_budget": 30}, "recipe": "label-propagation"}
    starts = [train(model="cnn", recipe=small_recipe("simsiam"), epochs=1, seed=seed) for seed in (0, 1)]
    first, second = (train(init_from=each["run_dir"], **settings) for each in starts)
    assert first["metrics"]["train/loss"] != second["metrics"]["train/loss"]
    assert first["metrics"]["labels"] == 30
    assert outcome(pool.train(1, out="other", init_from=starts[0]["run_dir"], **settings)) == outcome(first)


@pytest.mark.parametrize(
    ("recipe", "model", "file", "engine"),
    [
        ({"name": "quantized", "bits": 2, "calibration_batches": 1}, "cnn", "probe.onnx", None),
        (
            {"name": "binarized", "order": "all", "activations": "binary"},
            "bireal8",
            "probe.safetensors",
            "xnor",
        ),
    ],
    ids=["quantized", "binary"],
)
def test_a_low_bit_run_is_probed_with_its_own_features(recipe, model, file, engine):
    before = train(recipe=recipe, model=model, epochs=1)["run_dir"]
    probe = train(recipe="logistic-probe", model=model, init_from=before)
    files, taken = write_classes("photos", count=1), []
    for run in (before, probe["run_dir"]):
        loaded = bitmill.load(run)
        head = [each for each in loaded.network.modules() if isinstance(each, torch.nn.Linear)][-1]
        head.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0]), prepend=True)
        loaded.predict(files)
    torch.testing.assert_close(*taken)
    bitmill.export(probe["run_dir"], file)
    assert bitmill.evaluate(file, engine=engine)["test/top1"] == pytest.approx(
        probe["metrics"]["test/top1"], abs=2
    )
