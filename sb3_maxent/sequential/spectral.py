"""
Estimation of a hidden Markov model from its observations' moments, by tensor decomposition.

Column i of O is task i's mean observation, and T[j, i] is the probability that task j follows task i.
"""

from itertools import permutations

import numpy as np
import scipy  # Loads its slow submodules on first use.

type Matrix = np.ndarray | scipy.sparse.csr_array

_OVERSAMPLING, _SUBSPACE_ITERATIONS = 10, 6
_POWER_STARTS, _POWER_ITERATIONS = 40, 40
_MIN_RECIPROCAL_CONDITION = 1e-9


class UnidentifiableError(ValueError):
    """The moments do not have rank ``n_models``."""


def estimate_hmm(
    observations: Matrix,
    n_models: int,
    generator: np.random.Generator,
    triples: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """
    Estimate O, shape (d, m), and T, shape (m, m), in an arbitrary order of the tasks. Nothing of size d × d is formed.

    :param observations: shape (n, d), dense or sparse
    :param triples: row indices of consecutive observations, shape (k, 3); by default all windows of three rows
    :param weights: the triples' probabilities; by default uniform
    """
    n_rows = observations.shape[0]
    triples = np.arange(n_rows - 2)[:, None] + np.arange(3) if triples is None else triples
    if len(triples) < n_models:
        raise UnidentifiableError(f"{n_rows} tasks are too few for {n_models} models")
    weights = (np.full(len(triples), 1 / len(triples)) if weights is None else weights)[:, None]
    pair_weights = scipy.sparse.csr_array((weights[:, 0], (triples[:, 0], triples[:, 1])), (n_rows, n_rows))
    first, second, third = (observations @ _find_subspace(observations, pair_weights, n_models, generator))[triples.T]

    def compute_moment(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (weights * left).T @ right

    # Conditional on the middle task, these two views have the same mean as `third`.
    first_view = first @ (compute_moment(third, second) @ _invert_matrix(compute_moment(first, second))).T
    second_view = second @ (compute_moment(third, first) @ _invert_matrix(compute_moment(second, first))).T
    second_moment = compute_moment(first_view, second_view)
    eigenvalues, eigenvectors = np.linalg.eigh((second_moment + second_moment.T) / 2)
    if eigenvalues[0] <= 0:
        raise UnidentifiableError(f"the second moment has an eigenvalue of {eigenvalues[0]:.2g}")
    whitened = [view @ eigenvectors / np.sqrt(eigenvalues) for view in (first_view, second_view, third)]
    tensor = np.einsum("ni,nj,nk->ijk", weights * whitened[0], *whitened[1:])
    symmetric_tensor = np.mean([tensor.transpose(order) for order in permutations(range(3))], axis=0)
    scales, components = _run_power_method(symmetric_tensor, generator)

    next_means = eigenvectors * np.sqrt(eigenvalues) @ components * scales  # O T, in the subspace.
    # O = Σ21 Σ31⁺ (O T) is a weighted sum of the middle observations, so it can be computed in the full space.
    mixing = (weights * first) @ _invert_matrix(compute_moment(third, first)) @ next_means
    coefficients = np.zeros((n_rows, n_models))
    np.add.at(coefficients, triples[:, 1], mixing)
    return observations.T @ coefficients, _invert_matrix(second.T @ mixing) @ next_means


def _find_subspace(observations: Matrix, pair_weights: Matrix, rank: int, generator: np.random.Generator) -> np.ndarray:
    """The leading left singular vectors of Σ12, shape (d, rank). Sampling noise would bias those of Σ11."""

    def multiply_moment(middle: Matrix, block: np.ndarray) -> np.ndarray:
        return observations.T @ (middle @ (observations @ block))

    basis = generator.standard_normal((observations.shape[1], rank + _OVERSAMPLING))
    for _ in range(_SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(multiply_moment(pair_weights, np.linalg.qr(multiply_moment(pair_weights.T, basis))[0]))[0]
    if basis.shape[1] < rank:
        raise UnidentifiableError(f"observations of size {len(basis)} cannot distinguish {rank} models")
    return basis @ np.linalg.svd(multiply_moment(pair_weights.T, basis), full_matrices=False)[2][:rank].T


def _invert_matrix(matrix: np.ndarray) -> np.ndarray:
    singular_values = np.linalg.svd(matrix, compute_uv=False)
    if not singular_values[-1] > _MIN_RECIPROCAL_CONDITION * singular_values[0]:
        raise UnidentifiableError(f"the moments' rank is below {len(matrix)}")
    return np.linalg.inv(matrix)


def _run_power_method(tensor: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """λ, shape (m,), and unit columns v, shape (m, m), of a symmetric G ≈ Σ λ_i v_i ⊗ v_i ⊗ v_i."""
    size, eigenvalues, eigenvectors = len(tensor), [], []
    for _ in range(size):
        vectors = generator.standard_normal((size, _POWER_STARTS))
        for _ in range(_POWER_ITERATIONS):
            vectors = ((tensor @ vectors) * vectors).sum(axis=1)
            vectors /= np.maximum(np.linalg.norm(vectors, axis=0), 1e-300)
        objectives = (((tensor @ vectors) * vectors).sum(axis=1) * vectors).sum(axis=0)
        eigenvalues.append(objectives.max())
        eigenvectors.append(vectors[:, objectives.argmax()])
        tensor = tensor - eigenvalues[-1] * np.einsum("i,j,k->ijk", *eigenvectors[-1:] * 3)
    return np.array(eigenvalues), np.column_stack(eigenvectors)


def project_onto_simplex(rows: np.ndarray) -> np.ndarray:
    """The Euclidean projection of each row onto the probability simplex."""
    sorted_rows = -np.sort(-rows, axis=-1)
    thresholds = ((sorted_rows.cumsum(axis=-1) - 1) / np.arange(1, rows.shape[-1] + 1)).max(axis=-1, keepdims=True)
    return np.maximum(rows - thresholds, 0)


def match_columns(previous: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """The permutation of ``estimate``'s columns that minimizes their total distance to those of ``previous``."""
    return scipy.optimize.linear_sum_assignment(scipy.spatial.distance.cdist(previous.T, estimate.T))[1]
