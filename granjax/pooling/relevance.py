"""Relevance: features are associated when they predict the labels in the same way."""

from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import (
    Array,
    dot_columns,
    get_namespace,
    matmul,
    safe_divide,
    segment_sum,
    to_dense,
)
from granjax._utils.signed_labels import to_signed_labels
from granjax.distributed.collectives import all_gather_rows, all_reduce, distributed_scope
from granjax.pooling.association import compute_cosines

MAX_SAMPLE_ROWS = 2**14  # enough for correlations
# Ridge penalties in units of the mean variance, as a constant plus a multiple of columns per row.
# Numbers are correlated, and need far more than counts.
_NUMERIC_PENALTY, _COUNT_PENALTY = (8.0, 10.0), (0.7, 1.7)
# Scales a similarity with weak evidence, so that it only orders pairs that must be made.
_WEAK_EVIDENCE_FACTOR = 0.5
# How many standard errors a correlation must lie beyond the largest that chance would give.
_SIGNAL_MARGIN = 2.0
_TIE_BREAK = 1e-4  # for each index, in favour of the earlier feature
# At a power of 1 the rarest label would weigh as much as any, and at 0 nothing.
_MIN_DEVIATION, _EQUALIZING_POWER = 0.02, 0.4
_POWER_ITERATIONS = 3  # a pool's members are alike, so one singular value stands far out


def compute_label_residuals(signed_labels: Array) -> Array:
    """Returns `[n, q]` signed labels centred, and still 0 where unknown.

    They are scaled part of the way to equal variance, so that rare labels count too.
    """
    residuals, is_known = signed_labels.astype(np.float32), abs(signed_labels).astype(np.float32)
    mean = residuals.sum(axis=0) * safe_divide(1, is_known.sum(axis=0))
    is_known *= mean
    residuals -= is_known
    residuals *= 0.5 / (0.5 * (1 - mean**2).clip(0) ** 0.5 + _MIN_DEVIATION) ** _EQUALIZING_POWER
    return residuals


class Relevance(NamedTuple):
    """The label statistics of `d` features."""

    coefficients: Array  # [d, q], of a ridge regression
    correlations: Array  # [d, d]
    has_signal: Array  # [d]
    is_count: Array  # [d]

    @classmethod
    def fit(cls, x: Array, signed_labels: Array, is_count: Array) -> "Relevance":
        """Fits `[n, d]` features to `[n, q]` signed labels."""
        xp, (n, d) = get_namespace(x, signed_labels, is_count), x.shape
        x, y = (
            (x - x.mean(axis=0)).astype(np.float32, copy=False),
            compute_label_residuals(signed_labels),
        )
        covariances, label_covariances = matmul(x.T, x) / n, matmul(x.T, y) / n
        variances = covariances.diagonal()
        penalties = (a + b * d / n for a, b in (_COUNT_PENALTY, _NUMERIC_PENALTY))
        ridge = xp.where(is_count, *penalties).astype(np.float32) * variances.mean() + 1e-12
        coefficients = xp.linalg.solve(covariances + xp.diag(ridge), label_covariances)
        scale, label_scale = (
            safe_divide(1, variances**0.5),
            safe_divide(1, (dot_columns(y, y) / n) ** 0.5),
        )
        chance_level = np.sqrt(2 * np.log(d * y.shape[1] + 1)) + _SIGNAL_MARGIN
        has_signal = (
            abs(label_covariances * label_scale).max(axis=1) * scale > chance_level / n**0.5
        )
        return cls(coefficients, covariances * scale * scale[:, None], has_signal, is_count)

    def compute_association(self) -> Array:
        """Returns `[d, d]` in [0, 1]; see `relevance_matrix`."""
        xp, cosines = get_namespace(*self), compute_cosines(self.coefficients)
        shared_signal = xp.minimum(abs(self.correlations), cosines * xp.sign(self.correlations))
        # Synonyms need not occur in the same row, but few labels cannot distinguish words.
        count_similarity = cosines * max(1 - 1 / self.coefficients.shape[1], _WEAK_EVIDENCE_FACTOR)
        similarity = xp.where(
            self.is_count & self.is_count[:, None],
            count_similarity,
            _WEAK_EVIDENCE_FACTOR * abs(cosines),
        )
        have_signal = self.has_signal & self.has_signal[:, None]
        association = xp.maximum(shared_signal, similarity).clip(0, 1)
        return xp.where(have_signal, association, _WEAK_EVIDENCE_FACTOR * association)


def relevance_matrix(
    x: Array, y: Array, signed: bool | Array = False, *, distributed: bool = False
) -> Array:
    """Computes how alike each pair of features predicts the labels.

    Two features are as associated as the lesser of their correlation and the cosine of their ridge
    coefficients. Uncorrelated features, and those that predict no label, stay at 0.5 or below.

    Args:
      x: `[n, d]` scaled, finite features. Of more than 16,384 rows, an even sample is used.
      y: `[n, q]` labels, with NaN for unknown.
      signed: marks counts, for all features or `[d]`. For two counts, the cosine is enough.
      distributed: `x` and `y` are this host's rows.

    Returns:
      `[d, d]` symmetric associations in [0, 1].

    Examples:
      >>> x = np.random.default_rng(0).normal(size=(200, 2))[:, [0, 0, 1]]
      >>> (relevance_matrix(x, x[:, :1] > 0)[0] > 0.9).tolist()
      [True, True, False]
    """
    with distributed_scope(distributed):
        stride = -(-all_reduce(x.shape[0]) // MAX_SAMPLE_ROWS)
        x, y = (all_gather_rows(to_dense(part[::stride])) for part in (x, y))
        is_count = get_namespace(x, signed).broadcast_to(signed, x.shape[1:])
        return Relevance.fit(x, to_signed_labels(y), is_count).compute_association()


def compute_pool_weights(coefficients: Array, groups: Array) -> tuple[Array, Array]:
    """Returns each feature's `[d]` weight in its pool, and its pool's `[d]` relevance score.

    They are the leading singular vector and value of the pool's coefficients, by power iteration.
    """
    xp, d = get_namespace(coefficients, groups), len(groups)
    norms = (coefficients**2).sum(axis=1) ** 0.5
    # Starting from the largest feature makes that one positive. A binary feature and its
    # complement are equally large, and rounding must not choose between them.
    order = xp.lexsort((_TIE_BREAK * xp.arange(d) - xp.log(norms + 1e-30), groups))
    weights = (xp.diff(groups[order], prepend=-1) > 0)[xp.argsort(order)].astype(np.float32)
    for _ in range(_POWER_ITERATIONS):
        direction = segment_sum(coefficients * weights[:, None], groups, d)
        scaled = (coefficients * direction[groups]).sum(axis=1)
        singular_values = segment_sum(scaled**2, groups, d)[groups] ** 0.5
        weights = xp.where(singular_values > 0, scaled * safe_divide(1, singular_values), weights)
    return weights, singular_values**0.5
