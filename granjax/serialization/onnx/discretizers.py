"""`ELMDiscretizer` and `CAIMDiscretizer` as graphs: their bits."""

import itertools

import numpy as np

from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.bits.predicates import BitPredicates
from granjax.estimators.caim import CAIMDiscretizer
from granjax.estimators.elm_discretizer import ELMDiscretizer
from granjax.serialization.onnx.graph import Graph, Port, Tensor, hstack, where
from granjax.serialization.onnx.table import TableInputs, build_table_inputs


def _build_inputs(one_hot: OneHotLayout) -> TableInputs:
    return build_table_inputs(one_hot.columns, dict.fromkeys(one_hot.unused_indices, -1))


def _expand_one_hot(one_hot: OneHotLayout, values: Tensor) -> Tensor:
    if not one_hot.categories:
        return values
    sources = one_hot.sources
    x = values.select_columns(sources)
    is_binary = np.isin(sources, list(filter(one_hot.is_binary, one_hot.categories)))
    category_indices = np.arange(len(sources)) - np.searchsorted(sources, sources)
    x = where(one_hot.is_nominal & ~is_binary, x.equals(category_indices).astype(np.float64), x)
    return where(x.equals(-1) & is_binary, np.nan, x)


def _evaluate_predicates(predicates: BitPredicates, encoder: ScaledLayout, x: Tensor) -> Tensor:
    if len(encoder.missing_indices):
        x = hstack([x, x.select_columns(encoder.missing_indices).isnan().astype(np.float64)])
    if predicates.fills_missing:
        x = where(x.isnan(), encoder.scaling.fill, x)
    if not predicates.is_sum.any():
        return x.select_columns(predicates.features) >= predicates.thresholds
    missing_count = x.isnan().astype(np.float32) @ (predicates.weights != 0)
    return (where(x.isnan(), 0, x) @ predicates.weights >= predicates.thresholds) & (
        missing_count <= 0
    )


def _pack_bits(bits: Tensor, bit_count: int) -> Tensor:
    bit_indices = np.arange(bit_count + -bit_count % 8).reshape(-1, 8)
    powers = 2 ** np.arange(7, -1, -1) * (bit_indices < bit_count)
    padded = bits.astype(np.float32).select_columns(bit_indices.ravel() % bit_count)
    return (padded.reshape(0, *bit_indices.shape) * powers).sum(axis=2)


def _build_graph(
    model: ELMDiscretizer | CAIMDiscretizer, table: TableInputs, bits: Tensor
) -> Graph:
    names = model.get_feature_names_out().tolist()
    return Graph(
        table.ports, [Port("bits", bits, (len(names),))], {"bits": names, **table.metadata}
    )


def build_elm_graph(model: ELMDiscretizer) -> Graph:
    one_hot = model.encoder_.one_hot
    table = _build_inputs(one_hot)
    bits = _evaluate_predicates(
        model.predicates_, model.encoder_, _expand_one_hot(one_hot, table.values)
    )
    bits = _pack_bits(bits, model.n_bits_) if model.packed else bits
    return _build_graph(model, table, bits.astype(np.uint8))


def build_caim_graph(model: CAIMDiscretizer) -> Graph:
    one_hot = model.encoder_
    table = _build_inputs(one_hot)
    x = _expand_one_hot(one_hot, table.values)
    if model.encode == "ordinal":
        upper_bounds = ([*column_cuts, np.inf] for column_cuts in model.cuts_)
        cuts = np.array(list(itertools.zip_longest(*upper_bounds, fillvalue=np.inf)))
        intervals = (x.expand_dims(1) > cuts).astype(np.int32).sum(axis=1)
        return _build_graph(model, table, where(x.isnan(), -1, intervals))
    columns: list[int] = []
    bounds: list[tuple[float, float]] = []
    for column, (cuts, source) in enumerate(zip(model.cuts_, one_hot.sources, strict=True)):
        # An indicator has no bit for the interval that contains 0.
        edges = [*cuts, np.inf] if source in one_hot.categories else [-np.inf, *cuts, np.inf]
        columns += [column] * (len(edges) - 1)
        bounds += itertools.pairwise(edges)
    x, (lows, highs) = x.select_columns(columns), np.transpose(bounds)
    return _build_graph(model, table, ((x > lows) & (x <= highs)).astype(np.uint8))
