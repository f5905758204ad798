"""Judging features without training on labels."""

import torch
from torch import Tensor
from torch.nn import functional


def knn_predict(queries: Tensor, bank: Tensor, bank_labels: Tensor, k: int, temperature: float) -> Tensor:
    """The class for which each query's k most similar bank rows vote. All rows have unit length.

    A neighbour's vote weighs exp(cosine similarity / temperature).
    """
    with torch.autocast(bank.device.type, enabled=False):  # Sixteen bits cannot order near neighbours.
        similarity, neighbours = (queries @ bank.T).topk(min(k, len(bank)), dim=1)
    # Subtracting the best similarity scales a row's votes alike, and keeps them from overflowing.
    weights = ((similarity - similarity[:, :1]) / temperature).exp()
    votes = torch.zeros(len(queries), int(bank_labels.max()) + 1, device=queries.device)
    return votes.scatter_add_(1, bank_labels[neighbours], weights).argmax(1)


def output_spread(outputs: Tensor) -> float:
    """The mean standard deviation of unit-length rows, over the 1/sqrt(d) of evenly spread ones.

    It is near 1 for a healthy encoder and near 0 for a collapsed one.
    """
    unit = functional.normalize(outputs.double(), dim=1)
    return unit.std(0, correction=0).mean().item() * outputs.shape[1] ** 0.5
