"""A ridge regression from a block of vectors to the labels, with a Gaussian kernel.

The kernel is approximated by random Fourier features (Rahimi and Recht 2007), so that the model
stores no training row.
"""

from typing import NamedTuple

import jax.scipy.linalg
import numpy as np
import scipy.linalg

from granjax._utils.arrays import Array, get_namespace, matmul, safe_divide, slice_rows
from granjax._utils.random_streams import draw_uniform
from granjax.features.columns import Columns
from granjax.features.vectors import VectorTransform, apply_vector_transform

_FREQUENCY_COUNT = 1024  # each gives a cosine and a sine
_LINEAR_SCALE = 0.5  # of the components, which are features too: they have no sampling noise
_RIDGE = 2.0
_MIN_BLOCK_ROWS, _MAX_BLOCK_COUNT = 4096, 16


class VectorHead(NamedTuple):
    """Adds `compute_features(...) @ coefficients` to the logits."""

    frequencies: Array  # [size, frequencies]
    feature_mean: Array  # [features]
    coefficients: Array  # [features, q]
    importance: Array  # [q]: the root mean square of that term on validation rows

    def scale_outputs(self, factors: Array) -> "VectorHead":
        """Multiplies each label's term by its entry in the `[q]` `factors`."""
        return self._replace(
            coefficients=self.coefficients * factors, importance=self.importance * abs(factors)
        )

    def compute_features(self, transform: VectorTransform, x: Array) -> Array:
        """Returns the `[n, features]` centred features of `x`, and zeros for a missing vector."""
        xp, scaled = get_namespace(x, self.frequencies), apply_vector_transform(transform, x)
        angles = matmul(scaled, self.frequencies)
        amplitude = max(angles.shape[1], 1) ** -0.5
        features = xp.hstack(
            [_LINEAR_SCALE * scaled, amplitude * xp.cos(angles), amplitude * xp.sin(angles)]
        )
        features = features[:, : len(self.feature_mean)] - self.feature_mean
        return features * xp.isfinite(x).any(axis=1, keepdims=True)


def count_head_features(x: Columns, label_count: int, max_parameters: int | None) -> list[int]:
    """Returns the feature count of each block's head. The heads get up to half of any budget."""
    counts = [block.shape[1] + 2 * _FREQUENCY_COUNT for block in x.vectors]
    if max_parameters is None:
        return counts
    max_count = max(max_parameters // label_count - 2, 0) // 2
    return [min(count, max_count // len(counts)) for count in counts]


def _draw_frequencies(seed: Array, size: int, count: int) -> Array:
    """Returns standard normal values by the Box-Muller transform, equal on host and device."""
    xp, (radius, angle) = get_namespace(seed), draw_uniform(seed, (2, size, count))
    return xp.sqrt(-2 * xp.log1p(-radius)) * xp.cos(2 * np.pi * angle)


def _solve_ridge(gram: Array, targets: Array) -> Array:
    xp = get_namespace(gram, targets)
    linalg = scipy.linalg if xp is np else jax.scipy.linalg
    factor = linalg.cho_factor(gram + _RIDGE * xp.eye(len(gram), dtype=np.float32))
    return linalg.cho_solve(factor, targets)


def fit_vector_heads(
    seed: Array,
    transform: VectorTransform,
    x: Array,
    signed_labels: Array,
    weights: list[Array],
    count: int,
) -> list[tuple[VectorHead, Array]]:
    """Fits `count` features for each `[n]` array in `weights`. The last covers all rows.

    Returns each head, which predicts 0/1 labels minus their means, with those `[q]` means.
    An unknown label counts as its mean.
    """
    xp, (n, size) = get_namespace(seed, x), x.shape
    frequencies = _draw_frequencies(seed, size, max(count - size + 1, 0) // 2)
    head = VectorHead(
        frequencies, xp.zeros(count, np.float32), frequencies[:0], frequencies[:0, :0]
    )
    blocks = list(slice_rows(n, max(_MIN_BLOCK_ROWS, -(-n // _MAX_BLOCK_COUNT))))
    present_weights = weights[-1] * xp.isfinite(x).any(axis=1)
    total = sum(matmul(present_weights[b], head.compute_features(transform, x[b])) for b in blocks)
    head = head._replace(feature_mean=safe_divide(total, present_weights.sum()))
    is_positive, is_known = signed_labels > 0, signed_labels != 0

    def fit_head(weights: Array) -> tuple[VectorHead, Array]:
        means = safe_divide(matmul(weights, is_positive), matmul(weights, is_known))

        def build_system(rows: slice) -> tuple[Array, Array]:
            roots = weights[rows, None] ** 0.5
            residuals = (is_positive[rows] - means) * is_known[rows]
            return roots * head.compute_features(transform, x[rows]), roots * residuals

        if n < count:  # the dual form is smaller
            features, residuals = build_system(slice(None))
            coefficients = matmul(features.T, _solve_ridge(matmul(features, features.T), residuals))
        else:
            gram, moments = xp.zeros((), np.float32), xp.zeros((), np.float32)
            for features, residuals in map(build_system, blocks):
                gram = gram + matmul(features.T, features)
                moments = moments + matmul(features.T, residuals)
            coefficients = _solve_ridge(gram, moments)
        return head._replace(coefficients=coefficients), means

    return list(map(fit_head, weights))
