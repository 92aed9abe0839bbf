"""Contributions to one label's logit, by feature and by input column."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import slice_rows, to_dense
from granjax.classifier.attribution import Baseline, explain_pooled
from granjax.classifier.label_tree.attribution import explain_label_tree
from granjax.classifier.label_tree.model import LabelTreeModel
from granjax.classifier.model import PooledModel
from granjax.data.features import FeatureLayout, select_counts
from granjax.data.table import Table
from granjax.pooling.aggregation import build_pooling_matrix

# `compute_contributions` of a table and a label index, with the other arguments bound.
type ContributionFunction = Callable[[Table, int], tuple[sp.csr_array, float | np.ndarray]]

_BLOCK_ROWS = 2048


def _distribute_total(
    contributions: sp.csr_array, layout: FeatureLayout, table: Table
) -> sp.csr_array:
    """Moves the row total's contribution to its summands, by magnitude; evenly if all are 0."""
    magnitudes = abs(select_counts(table.values, layout.total_indices)).astype(float)
    is_empty = sp.csr_array((magnitudes.sum(axis=1) == 0)[:, None])
    magnitudes += is_empty @ sp.csr_array(np.ones((1, magnitudes.shape[1])))
    is_total = layout.roles == "total"
    distributed = sp.csr_array(
        magnitudes * (to_dense(contributions[:, is_total]) / magnitudes.sum(axis=1)[:, None])
    )
    is_summand = np.isin(layout.sources, layout.total_indices) & (layout.roles != "derived")
    indices = np.flatnonzero(is_summand)[distributed.indices]
    distributed = sp.csr_array((distributed.data, indices, distributed.indptr), contributions.shape)
    return contributions @ sp.diags_array(~is_total * 1.0) + distributed


def compute_contributions(
    model: PooledModel | LabelTreeModel,
    layout: FeatureLayout,
    baseline: Baseline | None,
    table: Table,
    label_index: int,
) -> tuple[sp.csr_array, float | np.ndarray]:
    """Returns `[n, features + blocks]` contributions for an encoded `table`, and the base logit."""
    x = layout.transform(table)
    if isinstance(model, LabelTreeModel):
        contributions, base = explain_label_tree(model, x, label_index)
    else:
        (dense, sparse), logit, _, vectors = explain_pooled(model, x, label_index, baseline)
        contributions = sp.hstack(
            [sp.csr_array(dense), sparse, sp.csr_array(vectors)], format="csr"
        )
        base = np.asarray(logit)
    if "total" in layout.roles:
        count = len(layout.sources)
        by_feature = _distribute_total(contributions[:, :count], layout, table)
        contributions = sp.hstack([by_feature, contributions[:, count:]], format="csr")
    return contributions, base


def explain_columns(
    attribute: ContributionFunction, layout: FeatureLayout, table: Table, label_index: int
) -> np.ndarray:
    """Returns the contribution of each column and each text's embedding, then the base logit."""
    row_count, output_count = table.row_count, table.column_count + len(layout.embedded_indices)
    outputs = {index: i for i, index in enumerate(layout.embedded_indices, table.column_count)}
    blocks = [outputs.get(index, index) for index in layout.block_sizes]
    targets = np.append(layout.sources, blocks).astype(int)
    # The row total has the extra source index, and its contribution is already distributed.
    membership = build_pooling_matrix(targets, np.ones(len(targets)), output_count + 1)[:, :-1]
    result = np.empty((row_count, output_count + 1))
    for rows in slice_rows(row_count, _BLOCK_ROWS):
        contributions, result[rows, -1] = attribute(table.select_rows(rows), label_index)
        result[rows, :-1] = to_dense(contributions @ membership)
    return result
