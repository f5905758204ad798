"""Poisson learning on a graph of nearest neighbours (Calder, Cook, Thorpe and Slepčev, ICML 2020)."""

import math

import numpy as np
from scipy import sparse

from bitmill.data import keyed
from bitmill.data.keyed import Indices
from bitmill.labels.embedding import Matrix

_MOST_EXACT = 20_000
_SEARCHED_CELLS, _POINTS_PER_CELL = 16, 64


def nearest_neighbours(points: Matrix, count: int) -> Indices:
    """Each point's, the nearest first, without itself. Among over 20,000 points a few are missed."""
    import faiss  # Slow to import.

    index: faiss.Index = faiss.IndexFlatL2(points.shape[1])
    count = min(count, len(points) - 1)
    if len(points) > _MOST_EXACT:
        cells = round(2 * math.sqrt(len(points)))
        index = faiss.IndexIVFFlat(index, points.shape[1], cells)
        index.train(points[keyed.permutation(keyed.derive("cells"), len(points))[: _POINTS_PER_CELL * cells]])
        index.nprobe = _SEARCHED_CELLS
    index.add(points)
    found = index.search(points, count + 1)[1]
    own = np.arange(len(points))[:, None]
    found = np.where(found < 0, own, found)
    # Among copies of an image, it need not be its own first neighbour.
    return np.take_along_axis(found, np.argsort(found == own, 1, kind="stable"), 1)[:, :count]


def neighbour_graph(points: Matrix, neighbours: Indices) -> sparse.csr_array:
    """Symmetric weights. An edge weighs exp(-4 d² / r²), where r reaches the point's farthest neighbour."""
    squares = np.stack([np.square(points - points[column]).sum(1) for column in neighbours.T], 1)
    weights = np.exp(-4 * squares / np.maximum(squares.max(1, keepdims=True), 1e-12))
    own = np.broadcast_to(np.arange(len(points))[:, None], neighbours.shape)
    edges = (weights * (neighbours != own)).ravel(), (own.ravel(), neighbours.ravel())
    graph = sparse.csr_array(edges, shape=(len(points), len(points)))
    return ((graph + graph.T) * 0.5).astype(np.float32)


def propagate(graph: sparse.csr_array, rows: Indices, labels: Indices, iterations: int) -> Indices:
    """A class for each point, from those of `rows`, which keep theirs. It is -1 where no label arrives."""
    known, columns = np.unique(labels, return_inverse=True)
    sources = np.zeros((len(rows), len(known)), np.float32)
    sources[np.arange(len(rows)), columns] = 1
    sources -= sources.mean(0)
    degrees = np.maximum(graph.sum(1), np.float32(1e-12))[:, None]
    scores = np.zeros((graph.shape[0], len(known)), np.float32)
    for _ in range(iterations):
        scores = graph @ scores
        scores[rows] += sources
        scores /= degrees
    classes = np.where(scores.any(1), known[scores.argmax(1)], -1)
    classes[rows] = labels
    return classes
