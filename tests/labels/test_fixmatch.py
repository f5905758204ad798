import numpy as np
import pytest
import torch
from torch.nn import functional

import bitmill
from bitmill.data.loader import make_batch
from bitmill.recipes.fixmatch import AdaptiveThresholds, FixMatch
from support.experiments import checkpoint, folder_of, outcome, replica, train

FEW = {"name": "digits", "val_size": 50, "train_size": 300, "label_budget": 20}


def test_the_loss_is_the_papers():
    recipe = {"name": "fixmatch", "unlabelled_ratio": 2, "threshold": 0.12, "unlabelled_weight": 0.5}
    learner = replica(data=None, recipe=recipe, batch_size=8).learner
    batch = make_batch(learner.training_split, learner.draw(np.arange(8), 0))
    images, targets, weak, strong = learner.inputs(batch, 0)
    assert weak.shape[:2] == strong.shape[:2] == (8, 2) and not torch.equal(weak, strong)

    confidence, guesses = learner.network(weak.flatten(0, 1)).softmax(1).max(1)
    learner.recipe = learner.recipe.model_copy(update={"threshold": confidence.median().item() + 1e-6})
    kept = confidence >= learner.recipe.threshold
    unlabelled = functional.cross_entropy(
        learner.network(strong.flatten(0, 1))[kept], guesses[kept], reduction="sum"
    )
    expected = functional.cross_entropy(learner.network(images), targets) + 0.5 * unlabelled / 16
    assert 0 < kept.sum() < 16
    torch.testing.assert_close(learner(images, targets, weak, strong), expected)


def test_adaptive_thresholds_are_freematchs():
    thresholds = AdaptiveThresholds(2, momentum=0.5)(torch.tensor([[0.9, 0.1], [0.7, 0.3]]))
    torch.testing.assert_close(thresholds, torch.tensor([0.65, 0.35]))


@pytest.mark.parametrize(("threshold", "share"), [(0.0, 1), (1.0, 0)])
def test_it_logs_the_share_kept(threshold, share):
    summary = train(data=FEW, recipe={"name": "fixmatch", "threshold": threshold}, epochs=1)
    [line] = folder_of(summary).metrics()
    assert (line["train/kept_share"], summary["steps"]) == (share, 300 // 3 // 24)


def test_it_warns_of_a_collapse():
    recipe = {"name": "fixmatch", "threshold": 0, "unlabelled_weight": 20}
    assert "collapsed onto about 1." in train(data=FEW, recipe=recipe)["warnings"][0]
    healthy = {"train/predicted_classes": 9.5, "train/labelled_classes": 10, "train/kept_share": 0.7}
    assert FixMatch().warnings(healthy) == []
    assert "Hardly any" in FixMatch().warnings(healthy | {"train/kept_share": 0.001})[0]


def test_it_learns_from_the_unlabelled_images():
    augment = {"strong_views": {"choices": ["rotate", "brightness"], "strength": 0.5, "cutout": 0.3}}
    data = {"name": "digits", "val_size": 300, "label_budget": 20, "augment": augment}
    settings = {"data": data, "epochs": 1, "steps_per_epoch": 200, "batch_size": 16, "model": "cnn"}
    alone, helped = (train(recipe=each, **settings)["metrics"] for each in ("supervised", "fixmatch"))
    assert helped["val/top1"] > alone["val/top1"] + 2


@pytest.mark.parametrize(
    ("exchange", "low_bit"),
    [
        (
            {"name": "parameter-server", "users": 3, "compressor": "topk"},
            {"name": "quantized", "calibration_batches": 1},
        ),
        (
            {"name": "federated", "users": 3, "local_steps": 2, "partition": "shards"},
            {"name": "binarized", "order": "all"},
        ),
    ],
    ids=["server", "federated"],
)
def test_it_resumes_exactly_and_exports_with_low_bit_layers(pool, exchange, low_bit):
    recipe = {"name": "fixmatch", "threshold": "adaptive", "threshold_momentum": 0.5}
    settings = {"data": FEW, "recipe": recipe, "exchange": exchange, "low_bit": low_bit, "model": "cnn"}
    settings |= {"epochs": 2, "steps_per_epoch": 2, "batch_size": 6}
    pool.train(2, stop_after_steps=1, **settings)
    resumed = train(**settings)
    assert outcome(resumed) == outcome(train(out="whole", **settings))
    assert checkpoint(resumed)["weights"]["state.confidence"] > 0.11
    bitmill.export(resumed["run_dir"], "model.safetensors")
    assert bitmill.evaluate("model.safetensors")["test/top1"] == resumed["metrics"]["test/top1"]
