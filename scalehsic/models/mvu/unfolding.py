"""Maximum variance unfolding: maximise tr(KHLH) while K = XXᵀ keeps the lengths of a graph's edges.

X has low rank, and the lengths are held by a penalty that stiffens until they are kept to a
tolerance. X is a combination of the graph Laplacian's lowest eigenvectors, which move whole regions
at once, plus a correction for each point (after Weinberger, Sha, Zhu and Saul 2006).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.sparse.linalg import cg, eigsh

from scalehsic.arrays import Floats, Indices
from scalehsic.models.mvu import semidefinite

SMALL, EXACT = 100, 1e-5  # up to so many points, the distances can be kept this closely
_EXACT_EDGES = 1500  # the exact solver's time grows with the cube of the edges
_MODES = 40  # of the Laplacian's eigenvectors
_DENSE = 600  # points, up to which all the eigenvectors are found at once
_ROUNDS = 40  # the most times that the penalty is stiffened
_STEPS = 400  # of L-BFGS in each round


@dataclass(frozen=True)
class Graph:
    """A connected graph on m points."""

    m: int
    edges: Indices  # edges × 2
    lengths: Floats

    @cached_property
    def incidence(self) -> Any:
        """The sparse matrix, edges × m, that takes points to the differences along the edges."""
        n = len(self.edges)
        parts = np.tile([1.0, -1.0], n), self.edges.ravel(), 2 * np.arange(n + 1)
        return sparse.csr_array(parts, shape=(n, self.m))

    @cached_property
    def unit(self) -> float:
        """The length in which `stress` measures points."""
        return float(np.sqrt(np.mean(self.lengths**2)))

    @cached_property
    def laplacian(self) -> Any:
        """The graph Laplacian, m × m, with each edge weighted by its stiffness in `stress`."""
        squares, weights = self.targets
        stiffness = sparse.diags_array(weights**2 * squares + 0.1 * weights)
        return self.incidence.T @ stiffness @ self.incidence

    @cached_property
    def targets(self) -> tuple[Floats, Floats]:
        """The squared lengths, and weights that make errors relative but no tiny edge stiff."""
        squares = (self.lengths / self.unit) ** 2
        return squares, 1 / (squares + 0.1 * np.median(squares[squares > 0]))

    def stress(self, points: Floats) -> tuple[float, Floats]:
        """The sum of the squared errors in the squared lengths, and its gradient."""
        gaps, (squares, weights) = self.incidence @ points, self.targets
        errors = (np.einsum("ij,ij->i", gaps, gaps) - squares) * weights
        gaps *= (4 * errors * weights)[:, None]
        return float(errors @ errors), self.incidence.T @ gaps

    def strain(self, points: Floats) -> float:
        """The mean relative change in the edges' lengths."""
        found, real = np.linalg.norm(self.incidence @ points, axis=1), self.lengths > 0
        return float(np.abs(found[real] / self.lengths[real] - 1).mean())


class Unfolding(NamedTuple):
    points: Floats  # centred, on their principal axes
    strain: float


def unfold(
    graph: Graph, factor: Floats, colour: float, rank: int, tolerance: float, seed: int
) -> Unfolding:
    """Points, m × `rank`, that maximise tr(KHLH) with a strain of at most `tolerance`.

    L is (1 − colour) I + colour FFᵀ, where the m × r `factor` F is centred and has a top singular
    value of 1.
    """
    random, edges = np.random.default_rng(seed), len(graph.edges)
    if graph.m <= SMALL and edges <= _EXACT_EDGES and tolerance <= EXACT:
        exact = _exactly(graph, factor, colour, rank)
        if exact.strain <= tolerance:  # rounding can defeat it, as among far-flung clusters
            return exact
    modes, local = _modes(graph.laplacian, random), graph.laplacian.diagonal()[:, None] ** -0.5
    count = modes.shape[1]

    def points_of(flat: Floats) -> Floats:
        both = flat.reshape(-1, rank)
        return _centred(modes @ both[:count] + local * both[count:])

    def loss(flat: Floats, slack: float) -> tuple[float, Floats]:
        points = points_of(flat)
        stress, gradient = graph.stress(points)
        pulled = (1 - colour) * points + colour * factor @ (factor.T @ points)
        # In logarithms, the slack that gives a certain strain depends little on the graph.
        gain = np.vdot(points, pulled)
        gradient = gradient / slack - 2 / gain * pulled
        both = np.vstack([modes.T @ gradient, local * gradient])
        return float(stress / slack - np.log(gain)), both.ravel()

    start = 1e-2 * random.standard_normal((count + graph.m, rank))
    start[:count] += np.eye(count, rank) * np.sqrt(edges / rank)
    flat, slack = start.ravel(), 0.3 * edges
    # A small graph can afford the many steps that a stiff penalty needs.
    steps = min(max(_STEPS, 10**6 // edges), 10_000)
    for _ in range(_ROUNDS):
        flat = _minimum(partial(loss, slack=slack), flat, steps)
        points = graph.unit * points_of(flat)
        if (strain := graph.strain(points)) <= tolerance:
            break
        slack *= np.clip((0.9 * tolerance / strain) ** 1.5, 0.2, 0.8)
    left, sizes, _ = np.linalg.svd(points, full_matrices=False)
    return Unfolding(left * sizes, strain)


def _exactly(graph: Graph, factor: Floats, colour: float, rank: int) -> Unfolding:
    """The same problem as a semidefinite program, whose time grows as the cube of the edges."""
    (squares, weights), basis = graph.targets, null_space(np.ones((1, graph.m)))
    gains = (1 - colour) * np.eye(graph.m - 1) + colour * (basis.T @ factor) @ (factor.T @ basis)
    gaps = graph.incidence @ basis * np.sqrt(weights)[:, None]
    spectrum, axes = np.linalg.eigh(semidefinite.maximise(gains, gaps, squares * weights))
    rank = max(rank, int(np.count_nonzero(spectrum > 1e-8)))
    points = (graph.unit * basis @ axes * np.sqrt(spectrum.clip(0)))[:, : -rank - 1 : -1]
    return Unfolding(points, graph.strain(points))


def spread_labels(graph: Graph, rows: Indices, factor: Floats) -> Floats:
    """A factor for all m rows, from that of the labelled `rows`, by harmonic interpolation.

    Each row without a label gets the weighted mean of its neighbours. The whole is then centred,
    and scaled as `unfold` takes it.
    """
    found, others = np.zeros((graph.m, factor.shape[1])), np.delete(np.arange(graph.m), rows)
    found[rows] = factor - factor.mean(axis=0)
    if len(others):
        inner = graph.laplacian.tocsr()[others][:, others]
        pulls, rough = -(graph.laplacian @ found)[others], sparse.diags_array(1 / inner.diagonal())
        found[others] = np.transpose([cg(inner, pull, rtol=1e-8, M=rough)[0] for pull in pulls.T])
    found -= found.mean(axis=0)
    return found / np.linalg.norm(found, 2)


def flatten(graph: Graph, points: Floats) -> Floats:
    """Adjust points, m × k, so that they keep the edges' lengths in these k dimensions alone."""
    local = graph.laplacian.diagonal()[:, None] ** -0.5

    def loss(flat: Floats) -> tuple[float, Floats]:
        stress, gradient = graph.stress(local * flat.reshape(points.shape))
        return stress, (local * gradient).ravel()

    flat = _minimum(loss, (points / graph.unit / local).ravel(), _STEPS)
    return _centred(graph.unit * local * flat.reshape(points.shape))


def _minimum(loss: Callable[[Floats], tuple[float, Floats]], start: Floats, steps: int) -> Floats:
    options: Any = {"maxiter": steps, "ftol": 1e-10, "gtol": 0}
    return minimize(loss, start, method="L-BFGS-B", jac=True, options=options).x


def _centred(points: Floats) -> Floats:
    centred: Floats = points - points.mean(axis=0)
    return centred


def _modes(laplacian: Any, random: np.random.Generator) -> Floats:
    """The lowest eigenvectors but the constant one, each scaled to unit stiffness."""
    m, scale = laplacian.shape[0], sparse.diags_array(laplacian.diagonal() ** -0.5)
    normal = scale @ laplacian @ scale
    if m <= _DENSE:
        values, vectors = np.linalg.eigh(normal.toarray())
    else:
        # Shifted, because the tolerance is relative to the eigenvalue.
        shifted = normal + sparse.eye_array(m)
        values, vectors = eigsh(shifted, _MODES + 1, which="SA", v0=random.random(m), tol=1e-6)
        values = values - 1
    modes: Floats = scale @ vectors[:, 1 : _MODES + 1] / np.sqrt(values[1 : _MODES + 1].clip(1e-9))
    return modes
