"""Judging features without training on labels."""

import torch
from torch import Tensor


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
