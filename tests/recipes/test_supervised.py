import torch

from bitmill.data.arrays.split import ArraySplit
from bitmill.data.images import ImageData
from support.experiments import replica, train


def test_supervised_learns_digits():
    assert train(data="digits", epochs=3)["metrics"]["test/top1"] > 85


def test_top5_is_left_out_below_five_classes():
    split = ArraySplit.of(torch.arange(30 * 16, dtype=torch.uint8).view(30, 1, 4, 4), torch.arange(30) % 2)
    data = ImageData(split, split, split, ("a", "b"), split.normalization(), "")
    assert set(replica(data).test()) == {"test/top1", "test/balanced_top1", "test/loss", "test/count"}
