"""`fit_elm`: hidden units of an explicit kind, and then the decoder."""

from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from granjax._utils.arrays import (
    Array,
    Scalar,
    get_namespace,
    is_traced,
    pad_to,
    round_to_bucket,
    slice_rows,
    to_host,
)
from granjax._utils.kernels import has_jax_arrays, place_like, validate_range
from granjax._utils.random_streams import derive_seed, draw_permutation, draw_uniform
from granjax.discretization.elm import greedy, least_squares, quantizers
from granjax.discretization.elm.least_squares import RTOL, LeastSquaresSystem
from granjax.discretization.elm.machine import ACTIVATIONS, ELM, Units
from granjax.discretization.elm.reduction import compute_design, get_chunk_row_count, reduce_rows
from granjax.distributed.collectives import (
    all_gather_rows,
    all_reduce,
    distributed_scope,
    get_local_count,
)

UNIT_KINDS = ("greedy", "quantizer", "principal_quantizer", "random")
SAMPLE_ROWS, _SAMPLE_ROWS_PER_UNIT = 8192, 2
_LEAVE_ONE_OUT_ROWS = 4096


def draw_random_units(
    key: Array, feature_count: int, unit_count: int, activation: str = "step"
) -> Units:
    """Draws the paper's weights from U(-1, 1) and biases from U(0, 1). More units extend fewer."""
    draws = draw_uniform(derive_seed(key), (unit_count, feature_count + 1))
    return Units(2 * draws[:, 1:].T - 1, draws[:, 0], activation)


def sample_evenly(seed: Array, row_count: int, size: int) -> Array:
    """Returns all row indices, or one from each of `size` equal ranges. Hosts divide `size`."""
    size = get_local_count(size, row_count)
    starts = np.arange(size + 1) * row_count // max(size, 1)
    return starts[:-1] + draw_permutation(seed, size) % np.diff(starts)


def sample_rows(seed: Array, row_count: int, unit_count: int) -> Array:
    """Returns the indices of the rows that `unit_count` units are selected on."""
    return sample_evenly(seed, row_count, max(SAMPLE_ROWS, _SAMPLE_ROWS_PER_UNIT * unit_count))


class UnitSample(NamedTuple):
    """The rows that units are selected on, padded so that similar tables share compiled code."""

    x: Array
    targets: Array
    is_used: Array  # [rows]
    oblique: Array | None  # [features]
    shape: tuple[int, int, int]  # rows, features and outputs, without the padding

    @classmethod
    def from_rows(cls, x: Array, targets: Array, oblique: Array | None) -> "UnitSample":
        shape = len(x), x.shape[1], targets.shape[1]
        size, feature_count = round_to_bucket(len(x), 256, 2), round_to_bucket(x.shape[1], 16, 4)
        return cls(
            pad_to(x, size, feature_count),
            pad_to(targets, size, round_to_bucket(targets.shape[1], 16, 2)),
            np.arange(size) < len(x),
            None if oblique is None else pad_to(oblique, feature_count),
            shape,
        )

    def get_limits(self, unit_count: int) -> tuple[int, int]:
        """Returns the most units that the search can use, and its static capacity."""
        count = min(unit_count, self.shape[0])
        return count, round_to_bucket(count, 64, 2)

    def trim_units(self, units: Units, unit_count: int) -> Units:
        """Returns `unit_count` units on a device, and those in use, at least one, on the host."""
        weights, biases = (
            (units := place_like(units, self.x)).weights[: self.shape[1]],
            units.biases,
        )
        if not has_jax_arrays(units):
            return Units(weights, biases).first(max(int(units.count), 1))
        weights = pad_to(weights[:, :unit_count], self.shape[1], unit_count)
        return Units(weights, pad_to(biases[:unit_count], unit_count, value=-1))

    def search_units(
        self,
        unit_count: int,
        max_error: Scalar = 0.0,
        sweep_count: int = greedy.SWEEP_COUNT,
        stopping_seed: Array | None = None,
    ) -> Units:
        """Returns greedy units. With a `stopping_seed`, cross-validation decides their count."""
        limit, capacity = self.get_limits(unit_count)
        count: Scalar = limit
        if stopping_seed is not None:
            permutation = draw_permutation(stopping_seed, self.shape[0])
            count = greedy.select_unit_count(permutation, *self[:4], limit, capacity)
            count = count if has_jax_arrays(self.x) else int(count)
        max_mean_square = max_error**2 * self.shape[2]
        units = greedy.search_units(*self[:4], count, max_mean_square, sweep_count, capacity)
        return self.trim_units(units, unit_count)

    def fit_quantizers(
        self, unit_count: int, is_principal: bool, max_error: Scalar = 0.0
    ) -> quantizers.Quantizers:
        directions: Array = np.eye(self.x.shape[1], dtype=np.float32)
        if is_principal and self.oblique is not None:
            directions = quantizers.compute_principal_basis(self.x, self.is_used, self.oblique)
        limits = unit_count, max_error**2 * self.shape[1], round_to_bucket(unit_count, 256, 1)
        return quantizers.fit_quantizers(self.x, self.is_used, directions, *limits)

    def build_quantizer_units(self, fitted: quantizers.Quantizers, unit_count: int) -> Units:
        return self.trim_units(quantizers.build_quantizer_units(fitted, unit_count), unit_count)


def _take_rows(x: Array, targets: Array | None, rows: slice | Array) -> list[Array]:
    """Returns float32 rows of both. Targets of None are `x`, which is read once."""
    arrays = [x[rows]] if targets is None else [x[rows], targets[rows]]
    arrays = [get_namespace(array).asarray(array, np.float32) for array in arrays]
    return [arrays[0], arrays[-1]]


def build_system(
    units: Units, x: Array, targets: Array | None, intercept: bool
) -> LeastSquaresSystem:
    """Returns the decoder's least-squares system. Host rows are read in chunks."""
    row_count, feature_count = x.shape
    size = row_count if isinstance(x, jax.Array) else get_chunk_row_count(feature_count)
    chunks = (_take_rows(x, targets, rows) for rows in slice_rows(row_count, size))
    return reduce_rows(units, chunks, all_reduce(row_count), intercept)


def compute_error_curve(
    units: Units, system: LeastSquaresSystem, row_count: int, x: Array
) -> Array:
    """Returns the `[units + 1]` RMSEs of each prefix of `units`, where `x` is."""
    squared_errors = place_like(least_squares.compute_prefix_squared_errors(system), x)
    cell_count = float(row_count * system.targets.shape[1])
    return (squared_errors[-len(units.biases) - 1 :] / cell_count) ** 0.5


class _Settings(NamedTuple):
    """The static arguments of `fit_elm`."""

    kind: str | None  # None for given units
    unit_count: int
    activation: str
    early_stopping: bool
    solver: str  # "pinv", "ridge" or "leave_one_out"
    return_curve: bool


def _fit(
    settings: _Settings,
    key: Array,
    x: Array,
    targets: Array | None,
    units: Units | None,
    oblique: Array | None,
    sample: Array | None,
    max_error: Scalar,
    ridge: Scalar | None,
    rtol: Scalar,
) -> tuple[ELM, Array | None]:
    (row_count, feature_count), seed = x.shape, derive_seed(key)
    kind, unit_count, intercept = settings.kind, settings.unit_count, settings.kind != "random"

    def gather_rows(rows: Array) -> list[Array]:
        return [all_gather_rows(array) for array in _take_rows(x, targets, rows)]

    if kind == "random":
        units = draw_random_units(key, feature_count, unit_count, settings.activation)
    elif kind is not None:
        rows = sample_rows(seed, row_count, unit_count) if sample is None else sample
        sampled = UnitSample.from_rows(*gather_rows(rows), oblique)  # type: ignore[call-arg,arg-type]
        if kind == "greedy":
            stopping_seed = seed if settings.early_stopping else None
            units = sampled.search_units(unit_count, max_error, stopping_seed=stopping_seed)
        else:
            fitted = sampled.fit_quantizers(unit_count, kind == "principal_quantizer", max_error)
            units = sampled.build_quantizer_units(fitted, unit_count)
    assert units is not None

    system, total_count = build_system(units, x, targets, intercept), all_reduce(row_count)
    solution: tuple[Any, ...]
    if settings.solver == "pinv":
        solution = *least_squares.solve_system(system, rtol), np.float32(0)
    else:
        validation = None
        if settings.solver == "leave_one_out":
            inputs, outputs = gather_rows(sample_evenly(seed, row_count, _LEAVE_ONE_OUT_ROWS))
            validation = compute_design(units, inputs, len(inputs), intercept), outputs
        solution = least_squares.solve_ridge(system, ridge, validation, intercept)
    beta, rank, squared_error, ridge = place_like(solution, x)
    error = (squared_error / np.float32(total_count * beta.shape[1])) ** 0.5
    elm = ELM(units, beta[int(intercept) :], beta[: int(intercept)].sum(axis=0), rank, error, ridge)
    return elm, compute_error_curve(
        units, system, total_count, x
    ) if settings.return_curve else None


_fit_on_device = jax.jit(_fit, static_argnums=0)


def _validate_settings(units: str | Units, settings: _Settings) -> None:
    if not isinstance(units, Units) and units not in UNIT_KINDS:
        raise ValueError(f"units must be another ELM's units or one of {UNIT_KINDS}, got {units!r}")
    if settings.activation not in ACTIVATIONS:
        raise ValueError(
            f"activation must be one of {list(ACTIVATIONS)}, got {settings.activation!r}"
        )
    if settings.unit_count < 1:
        raise ValueError(f"n_units must be at least 1, got {settings.unit_count}")
    if "quantizer" in str(settings.kind) and (
        settings.activation != "step" or settings.early_stopping
    ):
        raise ValueError(f'units={units!r} takes only activation="step", and no early_stopping')


def fit_elm(
    key: Array,
    x: Array,
    targets: Array,
    n_units: int = 64,
    *,
    units: str | Units = "greedy",
    activation: str = "step",
    max_error: Scalar = 0.0,
    early_stopping: bool = False,
    oblique: bool | Array = True,
    sample: Array | None = None,
    ridge: Scalar | str | None = None,
    return_curve: bool = False,
    rtol: Scalar = RTOL,
    distributed: bool = False,
) -> Any:
    """Fits an Extreme Learning Machine: a hidden layer, and its least-squares decoder.

    The algorithm is the same for any input, and under `jit`. JAX input gives one program on the
    device, and `n_units` units, of which those after `elm.units.count` are never on. NumPy input
    is read in chunks, so it may be memory-mapped, and gives NumPy arrays without that padding.

    Args:
      key: decides random units and samples of rows.
      x: `[n, features]`, finite. Under `jit` that is assumed.
      targets: `[n, outputs]`, finite. A discretizer's targets are `x`.
      n_units: the number of random units, or the maximum number of another kind; static.
      units: "greedy" searches for the cuts that predict `targets`. "quantizer" cuts each column
        of `x` optimally, and "principal_quantizer" its principal directions; they code new rows
        better from about two units for each column. "random" is the paper's machine, which has
        no intercept. The `.units` of another ELM are kept, and get a new decoder.
      activation: "step", "sigmoid" or "tanh". The smooth ones make "greedy" units random.
      max_error: units other than random ones stop at this RMSE on their sample.
      early_stopping: greedy units stop at the least cross-validated error.
      oblique: whether a unit may combine columns: one Boolean, or `[features]`.
      sample: the indices of the rows that units are selected on; by default up to 8,192.
      ridge: a penalty on the decoder's sum of squares, or "auto" for the one with the least
        leave-one-out error. With None, the decoder is the paper's `pinv(H) @ targets`.
      return_curve: also return `elm_error_curve`, without reading the rows again.
      rtol: `pinv` drops singular values below this fraction of the largest.
      distributed: `x` and `targets` are this host's rows.

    Returns:
      The `ELM`, and with `return_curve` also its `[units + 1]` error curve.

    Examples:
      >>> x = np.linspace(0, 1, 100)[:, None]
      >>> round(float(fit_elm(jax.random.key(0), x, x, n_units=3).error), 2)
      0.07

    References:
      Carneros et al. (2012), Section 2 and Eqs. 1-3.
    """
    chex.assert_shape([x, targets], [(None, None), (x.shape[0], None)])
    kind = units if isinstance(units, str) else None
    kind = "random" if kind == "greedy" and activation != "step" else kind
    solver, penalty = ("leave_one_out", None) if isinstance(ridge, str) else ("ridge", ridge)
    if isinstance(ridge, str) and ridge != "auto":
        raise ValueError(f'ridge must be a number, "auto" or None, got {ridge!r}')
    solver = "pinv" if ridge is None else solver
    settings = _Settings(kind, n_units, activation, early_stopping, solver, return_curve)
    _validate_settings(units, settings)
    validate_range("ridge", 0 if penalty is None else penalty, 0)
    if targets is not x:  # otherwise the error shows it, without another pass
        validate_range("x", x, remedy="fill its missing values")

    is_oblique = has_jax_arrays(oblique) or np.any(oblique)
    arguments: Any = (
        x,
        None if targets is x else targets,
        None if kind else units,
        oblique & np.ones(x.shape[1], bool) if is_oblique else None,
        sample,
        max_error,
        penalty,
        rtol,
    )
    with distributed_scope(distributed):
        if not distributed and (
            has_jax_arrays(x, targets) or is_traced(arguments, derive_seed(key))
        ):
            elm, curve = _fit_on_device(settings, key, *arguments)
        else:
            host_arguments = (to_host(a) if has_jax_arrays(a) else a for a in arguments)
            elm, curve = _fit(settings, key, *host_arguments)
    validate_range("the error on x and targets", elm.error, remedy="fill their missing values")
    return (elm, curve) if return_curve else elm


def elm_error_curve(elm: ELM, x: Array, targets: Array, intercept: bool = True) -> Array:
    """Computes the error of the best decoder on each prefix of the units, by one factorization.

    Args:
      elm: from `fit_elm`.
      x: `[n, features]`.
      targets: `[n, outputs]`.
      intercept: whether the decoders have one. The paper's has none.

    Returns:
      `[units + 1]`: the RMSE with the first 0, 1, 2, ... units.

    Examples:
      >>> x = np.array([[0.0], [1.0]])
      >>> elm_error_curve(fit_elm(jax.random.key(0), x, x), x, x).round(2).tolist()
      [0.5, 0.0]
    """
    with distributed_scope(False):
        return compute_error_curve(
            elm.units, build_system(elm.units, x, targets, intercept), len(x), x
        )
