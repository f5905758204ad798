import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from torch.nn import functional

from bitmill import InputError
from bitmill.data.arrays.split import ArraySplit
from bitmill.data.images import ImageData
from bitmill.data.loader import make_batch
from bitmill.recipes.knn import knn_predict, output_spread
from bitmill.recipes.simsiam import simsiam_loss
from support.experiments import TINY, replica, settings_of, train


def test_supervised_learns_digits():
    assert train(data="digits", epochs=3)["metrics"]["test/top1"] > 85


def test_top5_is_left_out_below_five_classes():
    split = ArraySplit.of(torch.arange(30 * 16, dtype=torch.uint8).view(30, 1, 4, 4), torch.arange(30) % 2)
    data = ImageData(split, split, split, ("a", "b"), split.normalization(), "")
    assert set(replica(data).test()) == {"test/top1", "test/loss", "test/count"}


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
    worker = replica(model="resnet20", recipe={"name": "simsiam", "dim": 512})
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
        train_split = ArraySplit.of(data.train.images, relabel(data.train.labels))
        relabelled = ImageData(train_split, data.val, data.test, data.classes, data.normalization, "")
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
