import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import digamma, log_softmax

from sb3_maxent import knn_entropy
from sb3_maxent.entropy import importance
from sb3_maxent.entropy.knn import entropy_from_volumes, log_volumes
from sb3_maxent.entropy.mixed import compute_mixed_log_volumes
from sb3_maxent.entropy.neighbors import find_neighbors
from sb3_maxent.entropy.risk import cvar, tail_weights

SEEDS = st.integers(0, 10**6)
GAUSSIAN_ENTROPY = 0.5 * np.log(2 * np.pi * np.e)


@pytest.mark.parametrize("n_dims", [1, 2, 4])
def test_gaussian_entropy(n_dims):
    points = np.random.default_rng(0).normal(3, 2, (20_000, n_dims))
    assert knn_entropy(points, 4) == pytest.approx(n_dims * (GAUSSIAN_ENTROPY + np.log(2)), abs=0.05)


def test_uniform_entropy():
    assert knn_entropy(np.random.default_rng(0).random((20_000, 2)) * [2, 3], 3) == pytest.approx(np.log(6), abs=0.03)


def test_knn_entropy_matches_closed_form():
    # Nearest distances 1, 1 and 2 give balls of volume 2, 2 and 4; ψ(1) is minus Euler's constant.
    assert knn_entropy([0, 1, 3], 1) == pytest.approx(np.log(6 * 6 * 12) / 3 + np.euler_gamma)


@given(SEEDS, st.integers(2, 600), st.sampled_from([1, 2, 5, 12, 80]), st.integers(1, 40), st.sampled_from([0, 0.6]))
def test_neighbors_match_brute_force(seed, n_points, n_dims, k, duplicate_fraction):
    generator, k = np.random.default_rng(seed), min(k, n_points - 1)
    points = generator.normal(100, 1, (n_points, n_dims))
    is_duplicate = generator.random(n_points) < duplicate_fraction
    points[is_duplicate] = points[generator.integers(2, size=is_duplicate.sum())]
    distances = cdist(points, points)
    neighbors = find_neighbors(points, k)
    np.testing.assert_allclose(neighbors.radii, np.sort(distances)[:, k], atol=1e-9)
    np.testing.assert_allclose(
        np.take_along_axis(distances, neighbors.indices, 1), np.sort(distances)[:, :k], atol=1e-9
    )
    np.testing.assert_array_equal(neighbors.indices[:, 0], np.arange(n_points))
    np.testing.assert_array_equal(neighbors.copies, np.maximum((distances == 0).sum(axis=1) - 1, k))
    assert all(len(set(row)) == k for row in neighbors.indices.tolist())


@given(SEEDS, st.sampled_from([1, 3, 200]), st.floats(1e-6, 1e6), st.booleans())
def test_scaling_adds_d_log_c(seed, n_dims, factor, has_duplicates):
    points = np.random.default_rng(seed).normal(size=(100, n_dims))
    points[: 50 * has_duplicates] = points[0]
    assert knn_entropy(points * factor) == pytest.approx(knn_entropy(points) + n_dims * np.log(factor), abs=1e-6)


def test_entropy_is_finite_and_decreases_with_jitter():
    generator = np.random.default_rng(0)
    points = generator.random((100_000, 3))
    entropies = [knn_entropy(points)]
    for jitter in (1e-3, 1e-12, 0):
        points[:90_000] = 0.5 + jitter * generator.random((90_000, 3))
        entropies.append(knn_entropy(points))
    entropies.append(knn_entropy(np.ones_like(points)))
    assert np.isfinite(entropies).all()
    assert (np.diff(entropies) < 0).all()


@given(SEEDS, st.integers(2, 20))
def test_duplicate_points_decrease_entropy(seed, copies):
    points = np.random.default_rng(seed).random((6000, 2))
    assert knn_entropy(np.repeat(points[: 6000 // copies], copies, axis=0), 3) < knn_entropy(points, 3)


def test_constant_feature_decreases_entropy():
    points = np.random.default_rng(0).random((2000, 3))
    assert -np.inf < knn_entropy(points * [1, 1, 0]) < knn_entropy(points)


@pytest.mark.parametrize(
    ("points", "k", "message"),
    [([[0], [1]], 2, "k=2"), ([0, 1, 2], 1.5, "k=1.5"), ([0, np.nan, 1], 1, r"points\[1\]"), ([], 1, "shape")],
)
def test_invalid_arguments_raise_value_error(points, k, message):
    with pytest.raises(ValueError, match=message):
        knn_entropy(points, k)


def compute_weighted_terms(points, log_ratios, k):
    neighbors = find_neighbors(points, k)
    log_weights, matrix = log_softmax(log_ratios), importance.neighbourhood_matrix(neighbors.indices)
    log_sums = importance.log_neighbourhood_weights(log_weights, matrix)
    return log_weights, log_sums, log_volumes(neighbors, points.shape[1], 1e-12), matrix


def test_uniform_weights_match_unweighted_estimate():
    points = np.random.default_rng(0).normal(size=(500, 2))
    _, log_sums, log_volume, _ = compute_weighted_terms(points, np.zeros(500), 7)
    assert importance.weighted_entropy(log_sums, log_volume, 7) == pytest.approx(knn_entropy(points, 7))
    assert importance.kl_estimate(log_sums, 7) == pytest.approx(0, abs=1e-12)


def test_reweighted_gaussian_matches_closed_form():
    points, std = np.random.default_rng(0).normal(size=(40_000, 1)), 0.7
    _, log_sums, log_volume, _ = compute_weighted_terms(points, points[:, 0] ** 2 * (1 - std**-2) / 2, 20)
    entropy = importance.weighted_entropy(log_sums, log_volume, 20)
    assert entropy == pytest.approx(GAUSSIAN_ENTROPY + np.log(std), abs=0.02)
    assert importance.kl_estimate(log_sums, 20) == pytest.approx(np.log(std) + 0.5 / std**2 - 0.5, abs=0.02)


def test_log_weights_do_not_underflow():
    points = np.array([[0.0], [1.0], [10.0], [11.0]])
    _, log_sums, _, _ = compute_weighted_terms(points, np.array([0, 0, -5000.0, -5000.0]), 2)
    np.testing.assert_allclose(log_sums, [0, 0, -5000, -5000], atol=1e-9)


@given(SEEDS)
def test_gradient_matches_centered_objective_and_is_scale_invariant(seed):
    generator, k = np.random.default_rng(seed), 5
    points, log_ratios = generator.normal(size=(60, 2)), generator.normal(size=60)
    log_weights, log_sums, log_volume, matrix = compute_weighted_terms(points, log_ratios, k)

    ratios = th.tensor(log_ratios, requires_grad=True)
    sums = ratios.softmax(0)[np.argsort(cdist(points, points))[:, :k]].sum(1)
    entropy = -(sums / k * (sums.log() - th.tensor(log_volume))).sum()
    (entropy - np.mean(log_volume - log_sums - 1) * sums.sum() / k).backward()
    for shift in (0, 2 * np.log(10)):
        gradient = importance.entropy_gradient(log_weights, log_sums, log_volume + shift, matrix, k)
        np.testing.assert_allclose(gradient, ratios.grad, atol=1e-10)


def test_cvar_matches_closed_form():
    values, weights = np.array([3.0, 1.0, 2.0]), np.array([7.0, 1.0, 2.0])
    assert cvar(values, weights, 0.2) == pytest.approx(1.5)
    assert cvar(values, weights, 0.05) == pytest.approx(1.0)
    assert cvar(values, weights, 1.0) == pytest.approx(2.6)


@given(SEEDS, st.floats(0.01, 1))
def test_cvar_matches_its_variational_form(seed, alpha):
    generator = np.random.default_rng(seed)
    values, weights = generator.normal(size=9), generator.dirichlet(np.ones(9))
    expected = max(threshold - weights @ np.maximum(threshold - values, 0) / alpha for threshold in values)
    assert cvar(values, weights, alpha) == pytest.approx(expected)
    assert tail_weights(values, weights, alpha).sum() == pytest.approx(1)


def compute_mixed_entropy(points, categories, k):
    log_volume, neighbor_indices = compute_mixed_log_volumes(points, categories, k, 1e-9, th.device("cpu"))
    assert (categories[neighbor_indices] == categories[:, None]).all()
    assert (neighbor_indices[:, 0] == np.arange(len(points))).all()
    return entropy_from_volumes(log_volume, k)


def test_discrete_entropy_is_the_plug_in_estimate():
    assert compute_mixed_entropy(np.empty((8, 0)), np.array([5, 5, 9, 5, 2, 9, 5, 7]), 3) == pytest.approx(
        1.75 * np.log(2)
    )


def test_mixed_entropy_follows_the_chain_rule():
    generator = np.random.default_rng(0)
    categories = generator.integers(2, size=20_000)
    points = generator.normal(size=(20_000, 2)) * np.array([1.0, 0.25])[categories, None]
    expected = np.log(2) + 2 * GAUSSIAN_ENTROPY + np.log(0.25)
    assert compute_mixed_entropy(points, categories, 5) == pytest.approx(expected, abs=0.03)


def test_small_categories_use_smaller_k():
    points, categories = np.array([[0.0], [1.0], [0.5], [2.5]]), np.array([0, 0, 1, 1])
    assert compute_mixed_entropy(points, categories, 3) == pytest.approx(np.log(8 * 16) / 2 - digamma(1))
