"""Which labels a run gets, and that it uses no others."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bitmill
from bitmill import InputError
from bitmill.labels.choice import balanced_order, seeded_typical_order, typical_order
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.render.charts import label_chart
from support.experiments import TINY, folder_of, outcome, settings_of, train, write

DIGITS = """
    import numpy as np
    from bitmill.data.arrays.digits import Digits

    def build(known=None):
        '''With `known`, all other training labels and all validation labels are scrambled.'''
        (images, labels), _, _ = Digits().decode([])
        labels, random = labels[:300].copy(), np.random.default_rng(0)
        if known is not None:
            hidden = np.setdiff1d(np.arange(250), known)
            labels[hidden] = random.permutation(labels[hidden])
        pairs = [(image[0], int(label)) for image, label in zip(images, labels)]
        return {"train": pairs[:200], "val": pairs[200:250], "test": pairs[250:]}
"""


def labelled_rows(budget, seed=0, **more):
    data = {"name": "digits", "label_budget": budget, "label_choice": more.pop("choice", "balanced")}
    return set(settings_of(TINY | {"data": data, "seed": seed} | more).load_data().labelled_rows)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), st.integers(0, 9))
def test_classes_take_turns_until_they_run_out(labels, seed):
    labels = np.array(labels)
    order, sizes = balanced_order(labels, seed), np.bincount(labels)
    assert sorted(order) == list(range(len(labels)))
    for budget in range(1, len(labels)):
        counts = np.bincount(labels[order[:budget]], minlength=len(sizes))
        assert (counts[counts < sizes] >= counts.max() - 1).all()


@pytest.mark.parametrize("choice", ["balanced", "uniform"])
def test_budgets_are_nested_drawn_for_each_seed_and_shared_by_methods(choice):
    few, more = labelled_rows(20, choice=choice), labelled_rows(50, choice=choice)
    assert (len(few), len(more)) == (20, 50) and few < more
    assert len(few & labelled_rows(20, seed=1, choice=choice)) < 5
    assert few == labelled_rows(20, choice=choice, recipe="fixmatch", model="cnn")


def clusters(sizes):
    centres = np.repeat(np.arange(len(sizes)), sizes)
    points = np.eye(16)[centres] + np.random.default_rng(0).normal(0, 0.05, (len(centres), 16))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32), centres


def test_typical_images_cover_the_largest_clusters_that_lack_a_label():
    points, centres = clusters([20, 80, 10, 40])
    everything = np.arange(len(points))
    assert centres[typical_order(points, everything, 4)].tolist() == [1, 3, 0, 2]
    assert centres[typical_order(points, everything[1:], 3, everything[:1])].tolist() == [1, 3, 2]
    few, more, other = (
        seeded_typical_order(points, everything, *each) for each in ((4, 0), (150, 0), (4, 1))
    )
    assert few.tolist() == more[:4].tolist() != other.tolist() and sorted(more) == everything.tolist()


@pytest.mark.parametrize(
    ("choice", "recipe"),
    [("uniform", "fixmatch"), ("typical", "supervised"), ("typical", "label-propagation")],
)
def test_hidden_and_monitoring_labels_change_no_weight(choice, recipe):
    data = {"name": f"{write('digits.py', DIGITS)}:build", "label_budget": 15, "label_choice": choice}
    data["loader_workers"] = 0
    settings = {"recipe": recipe, "epochs": 3, "steps_per_epoch": 2, "batch_size": 8}
    honest = train(data=data, **settings)
    if choice == "typical":
        known = json.loads((folder_of(honest).path / "labelled.json").read_text())["rows"]
    else:
        known = settings_of(TINY | settings | {"data": data}).load_data().labelled_rows.tolist()
    scrambled = train(data=data | {"known": known}, **settings)
    assert scrambled["metrics"]["val/loss"] != honest["metrics"]["val/loss"]
    assert scrambled["weights_sha256"] == honest["weights_sha256"]
    assert scrambled["metrics"]["test/loss"] == honest["metrics"]["test/loss"]
    assert (honest["metrics"]["labels"], honest["metrics"]["labels/monitoring"]) == (15, 50)


def counts(summary):
    return [summary["metrics"][key] for key in ("labels", "labels/training", "labels/picking")]


def test_labels_that_pick_the_epoch_count():
    assert counts(train()) == [150, 100, 50]
    assert counts(train(validation={"keep": "last"})) == [100, 100, 0]
    data = {"name": "digits", "val_size": 50, "label_budget": 80}
    assert counts(train(data=data)) == [80, 80, 0]
    assert counts(train(data=data, validation={"keep": "best"})) == [80, 30, 50]
    assert counts(train(data=data, target={"val/top1": 99}, stop_at_target=True)) == [80, 30, 50]


def test_a_run_names_the_labels_of_the_run_that_it_starts_from():
    before = train()["run_dir"]
    after = train(init_from=before, data={"name": "digits", "val_size": 50, "label_budget": 30})
    assert (after["metrics"]["labels"], after["metrics"]["labels/inherited"]) == (30, 150)
    assert train(init_from=before, recipe="post-training")["metrics"]["labels"] == 150


@pytest.mark.parametrize(
    ("data", "more", "part"),
    [
        ({"label_budget": 40}, {"patience": 2}, "200 validation labels count"),
        ({"label_budget": 5000}, {}, "only 1,237 labels"),
        ({"label_budget": 10}, {}, "set steps_per_epoch"),
        ({"label_budget": 40}, {"recipe": {"name": "binarized", "order": "ascending"}}, "by sensitivity"),
        ({"label_budget": 40, "label_choice": "typical"}, {"recipe": "simsiam"}, "yet to learn"),
        ({}, {"steps_per_epoch": 2, "max_steps_per_epoch": 2}, "Keep one"),
    ],
)
def test_what_cannot_be_is_refused(data, more, part):
    with pytest.raises(InputError, match=part):
        bitmill.check(TINY | {"data": {"name": "digits"} | data} | more)


def test_every_budget_gets_the_same_steps_and_resumes_on_any_workers(pool):
    settings = {"steps_per_epoch": 4, "epochs": 2, "exchange": {"name": "parameter-server", "users": 2}}
    data = {"name": "digits", "augment": {"crop_padding": 1, "strong_share": 0.5}}
    assert train(data=data | {"label_budget": 500}, **settings)["steps"] == 8
    settings["data"] = data | {"label_budget": 5, "label_choice": "typical"}
    pool.train(2, stop_after_steps=3, **settings)
    resumed = train(**settings)
    assert resumed["steps"] == 8 and outcome(resumed) == outcome(train(out="whole", **settings))


def test_unknown_labels_do_not_pass_for_none():
    bitmill.export(train()["run_dir"], "model.safetensors")
    assert "labels" not in train(init_from="model.safetensors", recipe="post-training")["metrics"]


def test_typical_images_are_chosen_by_any_models_features():
    before, data = train(model="mlp-300-100", epochs=1), {"label_budget": 30, "label_choice": "typical"}
    after = train(model="mlp-300-100", init_from=before["run_dir"], data=TINY["data"] | data, epochs=1)
    assert after["metrics"]["labels"] == 30


def test_all_labels_end_the_line_of_their_method():
    sweep = {"space": {"data.label_budget": [30, None]}}
    bitmill.sweep(TINY | {"epochs": 2, "sweep": sweep}, local=True)
    [section] = compare_groups(Index(Path("runs").absolute()), None, None)
    [line] = label_chart(section)["lines"]
    assert [point["labels"] for point in line["points"]] == [30, 150]
