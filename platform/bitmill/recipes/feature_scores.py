"""Judging an encoder: by its neighbours' votes, and by whether it collapses, which its loss rewards."""

import torch
from torch import Tensor
from torch.nn import functional

from bitmill.runs.folder import Metrics

_COLLAPSED_SPREAD = 0.1
_COLLAPSED_RANK = 2.0
_FEWEST_IMAGES = 16
"""Fewer cannot show a rank."""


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


def effective_rank(outputs: Tensor) -> float:
    """How many directions unit-length rows use: e to the entropy of their singular values' shares.

    Outputs along one line, in both of its directions, have a healthy spread and a rank of 1.
    """
    unit = functional.normalize(outputs.double(), dim=1)
    if not unit.isfinite().all():
        return float("nan")
    gram = unit.T @ unit if len(unit) > unit.shape[1] else unit @ unit.T
    values = torch.linalg.eigvalsh(gram).clamp(min=0).sqrt()
    return torch.special.entr(values / values.sum().clamp(min=1e-300)).sum().exp().item()


def collapse_warnings(metrics: Metrics) -> list[str]:
    """Of the last epoch's weights or, failing that, of the tested ones."""
    for prefix in ("val/", "test/"):
        if (count := metrics.get(f"{prefix}count", 0)) < 2:
            continue
        spread, rank = metrics[f"{prefix}spread"], metrics[f"{prefix}effective_rank"]
        if spread < _COLLAPSED_SPREAD or (rank < _COLLAPSED_RANK and count >= _FEWEST_IMAGES):
            return [
                f"The encoder has collapsed: {prefix}spread is {spread:.2g} (healthy is near 1) and "
                f"{prefix}effective_rank {rank:.1f}. A low loss then means nothing."
            ]
    return []
