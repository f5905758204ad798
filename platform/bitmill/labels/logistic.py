"""Multinomial logistic regression by L-BFGS, on features that need not fit in memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from threadpoolctl import ThreadpoolController

from bitmill.data.keyed import Indices
from bitmill.labels.embedding import Matrix, chunks, sample_of

_MOST_ITERATIONS = 300
_MOST_HELD_VALUES = 2**27
_UNSEEN_LOGIT = -30.0


class LinearLayer(NamedTuple):
    weight: Matrix
    bias: NDArray[np.float32]
    loss: float
    """The mean cross-entropy on the rows that it was fitted to."""


def fit_logistic(
    features: Matrix, rows: Indices, labels: Indices, classes: int, penalty: float, threads: int = 1
) -> LinearLayer:
    """Minimises the rows' summed cross-entropy plus `penalty` / 2 times the weights' squares.

    That is for features which are centred and have a mean square length of 1, by a sample of all of them.
    The layer is for the features as they are. It never predicts a class that has no label.
    """
    sample, width = sample_of(features), features.shape[1]
    mean, scale = sample.mean(0), float(np.sqrt(sample.var(0).sum())) or 1.0
    known, columns = np.unique(labels, return_inverse=True)

    def inputs_at(places: Indices) -> Matrix:
        return (features[rows[places]] - mean) / scale

    parts = list(chunks(np.arange(len(rows)), max(width, len(known))))
    held = [inputs_at(each) for each in parts] if len(rows) * width <= _MOST_HELD_VALUES else None

    blas = ThreadpoolController().select(user_api="blas")

    @blas.wrap(limits=threads)
    def objective(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        layer = flat.reshape(len(known), width + 1)
        weight, gradient, loss = layer[:, :-1].astype(np.float32), np.zeros_like(layer), 0.0
        for places, inputs in zip(parts, held or map(inputs_at, parts), strict=True):
            logs = special.log_softmax(inputs @ weight.T + layer[:, -1], 1)
            own = np.arange(len(places)), columns[places]
            loss -= logs[own].sum()
            errors = np.exp(logs)
            errors[own] -= 1
            gradient[:, :-1] += errors.T.astype(np.float32) @ inputs
            gradient[:, -1] += errors.sum(0)
        gradient[:, :-1] += penalty * layer[:, :-1]
        return (loss + penalty / 2 * np.square(layer[:, :-1]).sum()) / len(rows), gradient.ravel() / len(rows)

    start, options = np.zeros(len(known) * (width + 1)), {"maxiter": _MOST_ITERATIONS, "ftol": 1e-7}
    # SciPy has a BLAS of its own, whose waiting threads would take the cores from NumPy's.
    with blas.limit(limits=1):
        result = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    layer = result.x.reshape(len(known), width + 1)
    weight, bias = np.zeros((classes, width), np.float32), np.full(classes, _UNSEEN_LOGIT, np.float32)
    weight[known] = layer[:, :-1] / scale
    bias[known] = layer[:, -1] - weight[known] @ mean
    return LinearLayer(weight, bias, result.fun - penalty / 2 * np.square(layer[:, :-1]).sum() / len(rows))
