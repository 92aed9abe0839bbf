"""One level of label trees: each pool's pruned linear model for its children."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from granjax._utils.arrays import safe_divide
from granjax._utils.sparse import build_csr_from_rows, get_row_indices
from granjax.classifier.label_tree.splitting import compact_columns
from granjax.classifier.linear_model import solve_squared_hinge

# Most children are off, so margins start here, and the penalty draws each bias toward it.
_PRIOR_MARGIN = -0.9
# The condition number grows with a pool's rows, so each doubling of them adds two solver steps.
_ROWS_FOR_NO_STEP, _MIN_STEPS = 1024, 6
# Up to this many rows, the solver works on a Cholesky factor of their Gram matrix, which has far
# fewer columns than n-grams do and gives the same solution.
_MAX_GRAM_ROWS, _GRAM_RIDGE = 768, 1e-3
# For more rows, a lookup table for each visited pool is faster than binary search.
_MAX_SEARCHED_ROWS = 64


class PoolModel(NamedTuple):
    """One pool's weights, as CSR rows of its features. The fields are as in `TreeLevel`."""

    features: np.ndarray
    weight_counts: np.ndarray
    child_indices: np.ndarray
    weights: np.ndarray
    biases: np.ndarray


def _build_merging_matrix(x: sp.csr_array) -> sp.csr_array:
    """Returns orthonormal columns that merge the features which occur in the same single row.

    The optimal weights lie in their span, and about half of a pool's n-grams occur once.
    """
    row_count, column_count = x.shape
    is_shared = np.bincount(x.indices, minlength=column_count) > 1
    is_single = ~is_shared[x.indices]
    rows, values = get_row_indices(x)[is_single], x.data[is_single]
    norms = np.bincount(rows, values**2, row_count) ** 0.5
    targets, weights = np.cumsum(is_shared) - 1, np.ones(column_count, np.float32)
    targets[x.indices[is_single]] = is_shared.sum() + np.cumsum(norms > 0)[rows] - 1
    weights[x.indices[is_single]] = safe_divide(values, norms[rows])
    width = int(is_shared.sum() + np.count_nonzero(norms))
    return build_csr_from_rows(targets.clip(0)[:, None], weights[:, None], width)


def fit_pool_model(
    x: sp.csr_array,
    signed_labels: np.ndarray,
    costs: np.ndarray,
    min_weight: float,
) -> PoolModel:
    """Fits `[rows, children]` labels on a pool's rows. The last column of `x` is the constant 1."""
    constant_index, (x, features) = x.shape[1] - 1, compact_columns(x)
    solve = functools.partial(
        solve_squared_hinge,
        signed_labels=signed_labels,
        costs=costs,
        bias=_PRIOR_MARGIN,
        step_count=max(round(2 * math.log2(1 + len(costs) / _ROWS_FOR_NO_STEP)), _MIN_STEPS),
    )
    if not len(costs):
        weights = np.zeros((0, signed_labels.shape[1]), np.float32)
    elif len(costs) <= min(_MAX_GRAM_ROWS, x.shape[1]):
        gram = (x @ x.T).toarray().astype(float)
        factor = np.linalg.cholesky(gram + _GRAM_RIDGE * np.diag(gram.diagonal()))
        dual = solve_triangular(factor, solve(factor.astype(np.float32)), trans="T", lower=True)
        weights = x.T @ dual.astype(np.float32)
    else:
        merging = _build_merging_matrix(x)
        weights = merging @ solve(x @ merging)
    biases = _PRIOR_MARGIN + weights[features == constant_index].sum(axis=0)
    indices = np.flatnonzero(abs(weights[:-1]) >= min_weight)
    rows, child_indices = np.divmod(indices, weights.shape[1])
    counts = np.bincount(rows)
    return PoolModel(
        features[: len(counts)][counts > 0].astype(np.int32),
        counts[counts > 0].astype(np.uint8),
        child_indices.astype(np.uint8),
        weights.ravel()[indices].astype(np.float16),
        biases,
    )


@dataclasses.dataclass(frozen=True)
class TreeLevel:
    """The pools of one level in all trees. A *key* is a pool and one of its features."""

    children: np.ndarray  # [pools, children]: pools of the next level or labels; -1 is padding
    biases: np.ndarray  # [pools, children]
    key_starts: np.ndarray  # [pools + 1]
    features: np.ndarray  # [keys], ascending within each pool
    weight_counts: np.ndarray  # [keys] uint8
    child_indices: np.ndarray  # [weights] uint8
    weights: np.ndarray  # [weights] float16

    @classmethod
    def from_pools(cls, children: np.ndarray, pools: Sequence[PoolModel]) -> "TreeLevel":
        *arrays, biases = zip(*pools, strict=True)
        key_starts = np.cumsum([0, *(len(pool.features) for pool in pools)])
        return cls(children, np.stack(biases), key_starts, *map(np.concatenate, arrays))

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def matrix(self) -> sp.csr_array:
        """`[keys + 1, children]` weights. The last row, for any other feature, is empty."""
        starts = np.cumulative_sum(
            np.append(self.weight_counts, np.uint8(0)), dtype=np.int32, include_initial=True
        )
        parts = self.weights.astype(np.float32), self.child_indices.astype(np.int32), starts
        return sp.csr_array(parts, (len(starts) - 1, self.children.shape[1]))

    @functools.cached_property
    def _child_order(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.children, axis=None, stable=True)
        return order, self.children.ravel()[order]

    def find_parents(self, children: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pools that have these ascending `children`, and each one's position there."""
        order, values = self._child_order
        start, stop = (
            values.searchsorted(children.astype(values.dtype), side) for side in ("left", "right")
        )
        indices = np.concatenate([order[a:b] for a, b in zip(start, stop, strict=True)])
        return np.divmod(indices, self.children.shape[1])

    def get_weights(self, pool: int, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the features that one child of `pool` has weights for, and those weights."""
        starts = self.matrix.indptr[self.key_starts[pool] : self.key_starts[pool + 1] + 1]
        indices = starts[0] + np.flatnonzero(self.child_indices[starts[0] : starts[-1]] == position)
        keys = self.key_starts[pool] + starts.searchsorted(indices, "right") - 1
        return self.features[keys], self.matrix.data[indices]

    def prune(self, cutoff: np.float16) -> "TreeLevel":
        """Returns this level without the weights whose magnitude is at most `cutoff`."""
        mask = abs(self.weights) > cutoff
        keys = np.repeat(np.arange(len(self.features), dtype=np.int32), self.weight_counts)
        counts = np.bincount(keys[mask], minlength=len(self.features)).astype(np.uint8)
        key_starts = np.cumulative_sum(counts > 0, include_initial=True)[self.key_starts]
        arrays = (
            self.features[counts > 0],
            counts[counts > 0],
            self.child_indices[mask],
            self.weights[mask],
        )
        return TreeLevel(self.children, self.biases, key_starts, *arrays)

    def _find_keys(self, x: sp.csr_array, pools: np.ndarray) -> np.ndarray:
        """Returns the key of each entry of `x`, whose row i belongs to the ascending `pools[i]`."""
        no_key = len(self.features)
        keys, table = np.empty(x.nnz, np.int32), np.full(x.shape[1], no_key, np.int32)
        firsts = np.flatnonzero(np.diff(pools, prepend=-1))
        bounds = itertools.pairwise([*x.indptr[firsts].tolist(), x.nnz])
        for pool, (begin, end) in zip(pools[firsts].tolist(), bounds, strict=True):
            start, stop = self.key_starts[pool : pool + 2].tolist()
            table[self.features[start:stop]] = np.arange(start, stop, dtype=np.int32)
            keys[begin:end] = table[x.indices[begin:end]]
            table[self.features[start:stop]] = no_key
        return keys

    def _compute_row_products(self, x: sp.csr_array, row: int, pools: np.ndarray) -> np.ndarray:
        """Returns `[k, children]` for one row, by binary search and without SciPy's overhead."""
        entries, shape = slice(*x.indptr[row : row + 2]), (len(pools), self.children.shape[1])
        queries, indptr = x.indices[entries].astype(self.features.dtype), self.matrix.indptr
        if not len(self.features):
            return np.zeros(shape)
        starts, stops = self.key_starts[pools], self.key_starts[pools + 1]
        bounds = zip(starts.tolist(), stops.tolist(), strict=True)
        keys = starts[:, None] + [self.features[a:b].searchsorted(queries) for a, b in bounds]
        is_found = (keys < stops[:, None]) & (self.features.take(keys, mode="clip") == queries)
        (pool_indices, query_indices), keys = is_found.nonzero(), keys[is_found]
        counts = self.weight_counts[keys].astype(int)
        indices = np.arange(counts.sum()) + (indptr[keys] - counts.cumsum() + counts).repeat(counts)
        cells = (pool_indices * shape[1]).repeat(counts) + self.child_indices[indices]
        terms = x.data[entries][query_indices].repeat(counts) * self.matrix.data[indices]
        return np.bincount(cells, terms, shape[0] * shape[1]).reshape(shape)

    def compute_margins(self, x: sp.csr_array, pools: np.ndarray) -> np.ndarray:
        """Returns `[n, k, children]` margins, for each row of `x` in its `[n, k]` pools."""
        margins = self.biases[pools]
        if len(pools) <= _MAX_SEARCHED_ROWS:
            for row, row_pools in enumerate(pools):
                margins[row] += self._compute_row_products(x, row, row_pools)
            return margins
        order = np.argsort(pools, axis=None)
        pairs = x[order // pools.shape[1]]
        parts = pairs.data, self._find_keys(pairs, pools.ravel()[order]), pairs.indptr
        products = sp.csr_array(parts, (len(order), self.matrix.shape[0])) @ self.matrix
        margins.reshape(len(order), -1)[order] += products.toarray()
        return margins
