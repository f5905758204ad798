from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from torch.nn import functional

import bitmill
from bitmill import InputError
from bitmill.data.loader import make_batch
from bitmill.recipes import simsiam
from bitmill.recipes.feature_scores import effective_rank, knn_predict, output_spread
from bitmill.recipes.simsiam import simsiam_loss
from bitmill.weights.learners import build_learner
from support.experiments import TINY, assert_close, checkpoint, replica, settings_of, train, write
from support.photos import picture, save, write_classes, write_photo_set

SMALL = {"name": "simsiam", "dim": 32}
FLAT = {"name": "folder", "root": "flat", "image_size": 16, "loader_workers": 0}


def flat_folder(root="flat"):
    for number in range(40):
        save(f"{root}/{number}.jpg")


def test_the_simsiam_loss():
    p1, p2, z1, z2 = (torch.randn(5, 8, requires_grad=True) for _ in range(4))
    loss = simsiam_loss(p1, p2, z1, z2)
    loss.backward()
    assert z1.grad is None and z2.grad is None and p1.grad.any() and p2.grad.any()
    assert simsiam_loss(3 * p2, p1, z2, z1 / 2).item() == pytest.approx(loss.item(), abs=1e-6)
    assert simsiam_loss(z2, z1, z1, z2).item() == pytest.approx(-1)
    p, z = torch.tensor([[1.0, 0]]), torch.tensor([[1.0, 1]])
    assert simsiam_loss(p, p, z, z).item() == pytest.approx(-0.7071, abs=1e-4)


def test_simsiams_heads_views_and_rates():
    worker = replica(
        model="resnet20",
        recipe={"name": "simsiam", "dim": 512},
        optimizer={"lr": 0.05, "lr_batch_size": None},
    )
    learner = worker.learner
    counts = [sum(p.numel() for p in head.parameters()) for head in (learner.projector, learner.predictor)]
    assert counts == [2 * (64 * 64 + 2 * 64) + 64 * 512, 512 * 128 + 2 * 128 + 128 * 512 + 512]

    first, second = learner.inputs(make_batch(worker.data.train, np.arange(8), learner.sampling(0)), key=0)
    assert (first != second).flatten(1).any(1).all()

    worker.start_epoch(2)
    rates = {
        parameter: group["lr"] for group in worker.optimizer.param_groups for parameter in group["params"]
    }
    assert {rates[parameter] for parameter in learner.predictor.parameters()} == {0.05}
    assert [rates[parameter] for parameter in learner.projector.parameters()] == pytest.approx([0.025] * 7)


def test_simsiam_trains_without_looking_at_labels():
    def weights(relabel):
        data = settings_of(TINY).data.load()
        relabelled = replace(data, train=replace(data.train, labels=relabel(data.train.labels)))
        worker = replica(relabelled, recipe={"name": "simsiam", "dim": 16})
        worker.start_epoch(0)
        next(worker.steps(range(1)))
        return worker.state()["weights"]

    torch.testing.assert_close(weights(torch.zeros_like), weights(torch.clone), rtol=0, atol=0)


def test_augmentation_that_simsiam_would_ignore_is_refused():
    with pytest.raises(InputError, match=r"recipe\.views"):
        train(recipe="simsiam", data={"name": "digits", "augment": {"flip": True}})


def test_knn_agrees_with_scikit_learn():
    generator = torch.Generator().manual_seed(0)
    bank, queries = functional.normalize(torch.randn(300, 6, generator=generator)).split(200)
    labels = torch.randint(0, 5, (200,), generator=generator)
    oracle = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp((1 - distance) / 0.1))
    assert np.array_equal(
        knn_predict(queries, bank, labels, 20, 0.1), oracle.fit(bank, labels).predict(queries)
    )
    assert torch.equal(knn_predict(bank, bank, labels, 1000, 1e-4), labels)


def test_spread_tells_a_collapsed_encoder():
    assert output_spread(torch.randn(2000, 64)) == pytest.approx(1, abs=0.02)
    assert output_spread(torch.ones(50, 64)) == pytest.approx(0, abs=1e-9)


def test_effective_rank_counts_directions_where_spread_sees_nothing_wrong():
    generator = torch.Generator().manual_seed(0)
    for rank in (1, 8):
        basis = torch.linalg.qr(torch.randn(256, rank, generator=generator))[0]
        outputs = torch.randn(2000, rank, generator=generator) @ basis.T
        assert effective_rank(outputs) == pytest.approx(rank, rel=0.01)
        assert output_spread(outputs) > 0.7
    assert effective_rank(torch.eye(5, 9)) == pytest.approx(5)


@pytest.mark.parametrize(
    ("model", "counts"),
    [
        ("torchvision/resnet50", [23_508_032, 12_591_104, 2_100_224]),
        ("torchvision/resnet18", [11_176_512, 1_574_912, 2_100_224]),
        ("torchvision/mobilenet_v2", [2_223_872, 2 * 1280 * 1282 + 1280 * 2048, 2_100_224]),
        ("torchvision/swin_t", [27_519_354, 2 * 768 * 770 + 768 * 2048, 2_100_224]),
    ],
)
def test_the_published_backbones_have_the_published_sizes(model, counts):
    data = {"name": "synthetic", "image_size": 32, "size": 50}
    settings = settings_of({"data": data, "model": model, "recipe": "simsiam"})
    learner = build_learner(settings, settings.load_data())
    parts = (learner.network, learner.projector, learner.predictor)
    assert [sum(each.numel() for each in part.parameters()) for part in parts] == counts
    scales = {
        name: each for name, each in learner.named_parameters() if name.endswith(("bn2.weight", "bn3.weight"))
    }
    silent = [name for name, each in scales.items() if not each.any()]
    assert len(silent) == {"50": 16, "18": 8}.get(model[-2:], 0)


def test_the_published_rates_are_the_defaults_and_survive_being_written_out():
    bare = {"data": "digits", "model": "fcn", "recipe": "simsiam", "epochs": 100, "batch_size": 512}
    settings = settings_of(bare)
    rates = [settings.rate(epoch) for epoch in (0, 25, 50, 99)]
    assert rates == pytest.approx([0.1, 0.0853553, 0.05, 2.4672e-5], rel=1e-5)
    assert (settings.optimizer.no_decay, settings.optimizer.weight_decay) == ((), 1e-4)
    assert settings_of(settings.resolved()) == settings
    assert settings_of(bare, ["optimizer.lr=0.03"]).rate(0) == 0.06
    assert settings_of(bare, ["optimizer=adam"]).rate(0) == 1e-3


def test_the_predictors_rate_stays_fixed_after_a_resume():
    train(recipe=SMALL, stop_after_steps=6)
    groups = checkpoint(train(recipe=SMALL))["optimizer"]["param_groups"]
    base = 0.05 * 24 / 256
    assert {group["scheduled"]: group["lr"] for group in groups} == pytest.approx(
        {False: base, True: base * (1 + np.cos(np.pi * 3 / 4)) / 2}
    )


def test_two_workers_match_one_by_default(pool):
    settings = {"recipe": SMALL, "model": "cnn", "epochs": 1}
    two, one = pool.train(2, **settings), train(out="one", **settings)
    assert_close(two, one)
    for name in ("test/knn_top1_untrained", "test/knn_top1_pixels"):
        assert two["metrics"][name] == one["metrics"][name]


def test_the_monitor_catches_an_encoder_that_collapses_without_the_stop_gradient(monkeypatch, caplog):
    settings = {"recipe": SMALL, "data": "digits", "optimizer": {"lr": 5.0}, "batch_size": 32, "epochs": 6}
    healthy = train(**settings)

    def leaky_loss(p1, p2, z1, z2):
        return -(functional.cosine_similarity(p1, z2) + functional.cosine_similarity(p2, z1)).mean() / 2

    monkeypatch.setattr(simsiam, "simsiam_loss", leaky_loss)
    collapsed = train(out="collapsed", **settings)
    assert collapsed["metrics"]["train/loss"] < healthy["metrics"]["train/loss"]
    assert "collapsed" in collapsed["warnings"][0] and "collapsed" in caplog.text
    assert "collapsed" not in str(healthy["warnings"])


def test_the_baselines_are_those_of_scikit_learn_and_of_no_training():
    recipe = SMALL | {"knn_k": 5}
    summary, data = train(recipe=recipe, model="cnn", init="kaiming"), settings_of(TINY).data.load()
    bank, queries = (data.normalization(each.images).flatten(1) for each in (data.train, data.test))
    oracle = KNeighborsClassifier(5, metric="cosine", weights=lambda distance: np.exp(-distance / 0.1))
    expected = 100 * oracle.fit(bank, data.train.labels).score(queries, data.test.labels)
    assert summary["metrics"]["test/knn_top1_pixels"] == pytest.approx(expected)
    longer = train(recipe=recipe, model="cnn", epochs=1, init="kaiming", init_from=summary["run_dir"])
    scored = bitmill.evaluate(summary["run_dir"])
    assert (
        len({each["test/knn_top1_untrained"] for each in (summary["metrics"], longer["metrics"], scored)})
        == 1
    )
    assert scored["test/knn_top1"] == summary["metrics"]["test/knn_top1"]


def test_features_that_gain_nothing_are_called_so():
    scores = {"test/knn_top1": 70.0, "test/knn_top1_untrained": 71.0, "test/knn_top1_pixels": 60.0}
    assert simsiam.SimSiam().warnings(scores) == [
        "The learned features score no better than the untrained encoder (71.00)."
    ]
    assert not simsiam.SimSiam().warnings(scores | {"test/knn_top1": 72.0})


@pytest.mark.parametrize(
    ("folder", "data"),
    [
        ("flat", FLAT),
        ("flat/train", FLAT),
        ("flat/train/all", FLAT),
        ("flat/train/0", FLAT | {"name": "stylegan-oriented"}),
        ("flat/a/b", FLAT | {"labels": False}),
    ],
)
def test_unlabelled_images_train_and_keep_their_latest_weights(folder, data):
    flat_folder(folder)
    summary = train(recipe=SMALL, data=data, epochs=2)
    assert summary["best"]["epoch"] == 2 and summary["metrics"]["test/count"] == 4
    assert not [name for name in summary["metrics"] if "knn" in name]
    with pytest.raises(InputError, match=r"no labels|single class"):
        train(data=data)


def test_without_labels_nothing_pretends_to_judge():
    flat_folder()
    with pytest.raises(InputError, match="patience: needs a score"):
        train(recipe=SMALL, data=FLAT, patience=1)
    with pytest.raises(InputError, match=r"recipe\.knn_data"):
        bitmill.sweep(TINY | {"recipe": SMALL, "data": FLAT, "sweep": {"seeds": 2}}, local=True)


def test_knn_can_use_a_separate_labelled_set():
    flat_folder()
    write_photo_set()
    recipe = SMALL | {"knn_data": {"name": "folder", "root": "photos"}, "knn_k": 3}
    found = bitmill.check(TINY | {"recipe": recipe, "data": FLAT})["data"]
    assert [found[key] for key in ("train", "knn_bank", "val", "test")] == [40, 24, 9, 6]
    summary = train(recipe=recipe, data=FLAT, epochs=1)
    assert summary["metrics"]["test/knn_top1_pixels"] == 100
    assert bitmill.run(summary["run_dir"], local=True) == summary
    assert bitmill.evaluate(summary["run_dir"])["test/count"] == 6
    write_classes("other", count=10)
    assert bitmill.evaluate(summary["run_dir"], ["data.root=other", "data.labels=true"])["test/count"] == 3

    Path("photos/test/a/0.jpg").unlink()
    assert bitmill.check(TINY | {"recipe": recipe, "data": FLAT})["id"] != summary["id"]
    with pytest.raises(InputError, match="has changed since the run"):
        bitmill.evaluate(summary["run_dir"])


@pytest.mark.parametrize(
    ("knn_data", "part"),
    [
        ("digits", "recipe.knn_data: has images of 1x16x16, and data has images of 3x16x16"),
        ({"name": "folder", "root": "absent"}, "recipe.knn_data.root: there is no folder"),
        ({"name": "folder", "root": "flat"}, "have no labels"),
        ({"name": "folder", "image_size": 8}, "recipe.knn_data.image_size: follows the training data"),
        ("set.py:build", "unknown data set"),
    ],
)
def test_a_labelled_set_that_cannot_serve_is_refused(knn_data, part):
    flat_folder()
    write("set.py", "def build(): pass")
    with pytest.raises(InputError, match=part):
        train(recipe=SMALL | {"knn_data": knn_data}, data=FLAT)


def test_a_few_held_out_images_are_enough_to_see_a_total_collapse():
    for number in range(40):  # They differ only at a margin that no view shows.
        strip = picture(number, size=(96, 20))
        strip.paste(picture(0, size=(80, 20)), (8, 0))
        save(f"flat/{number}.png", strip)
    assert "collapsed" in train(recipe=SMALL, data=FLAT, epochs=1)["warnings"][0]


def test_loose_images_beside_a_training_folder_are_not_passed_over():
    flat_folder()
    flat_folder("flat/train")
    with pytest.raises(InputError, match="layout is unclear"):
        train(recipe=SMALL, data=FLAT)
