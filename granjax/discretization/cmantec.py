"""C-Mantec (Subirats, Franco and Jerez 2012): thermal perceptrons that compete, and vote."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import (
    Array,
    Scalar,
    get_namespace,
    matmul,
    pad_to,
    round_to_bucket,
)
from granjax._utils.kernels import has_jax_arrays, place_like, validate_members, validate_range
from granjax._utils.random_streams import derive_seed, make_hash_key

# With many inputs and few enough rows, a row of XXᵀ is cheaper than a product with X.
_KERNEL_INPUTS, _KERNEL_ROWS = 32, 8192
_MIN_NORM = 1e-6  # of a unit's weights, which start at zero


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CMantecOptions:
    """The settings of `fit_cmantec`. Only a new `max_units` compiles again.

    Attributes:
      gfac: a unit whose thermal factor is below this does not learn.
      imax: the number of updates over which a unit's temperature falls to 0.
      phi: rows whose error count exceeds the mean by this many standard deviations are dropped
        as noise. Infinity disables the filter.
      max_units: the maximum number of units.
    """

    gfac: Scalar = 0.05
    imax: Scalar = 4000
    phi: Scalar = 2.0
    max_units: int = dataclasses.field(default=32, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CMantec:
    """The network that `fit_cmantec` returns.

    Attributes:
      weights: `[max_units, features]`.
      biases: `[max_units]`.
      n_units: the number of leading units that vote.
      converged: False if training stopped at `max_units`.
    """

    weights: Array
    biases: Array
    n_units: Array
    converged: Array


class _State(NamedTuple):
    weights: Array  # [units, features + 1], the bias last
    potentials: Array  # [units, rows]
    votes: Array  # [rows]
    update_counts: Array  # [units]
    error_counts: Array  # [rows]
    is_retained: Array  # [rows]
    n_units: Array
    step: Array


@jax.jit
@jax.default_matmul_precision("highest")
def _train_network(
    seed: Array, x: Array, y: Array, is_used: Array, input_count: Scalar, options: CMantecOptions
) -> tuple[jax.Array, ...]:
    x = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
    (n, weight_count), units, rows = x.shape, jnp.arange(options.max_units), jnp.arange(len(x))
    kernel = x @ x.T if weight_count > _KERNEL_INPUTS + 1 and n <= _KERNEL_ROWS else None

    def find_misclassified(state: _State) -> jax.Array:
        return state.is_retained & ((2 * state.votes >= state.n_units) != y)

    def select_update(state: _State) -> tuple[jax.Array, ...]:
        """Returns a random misclassified row, the wrong unit to update, and its factor."""
        noise = jax.random.bits(
            jax.random.fold_in(make_hash_key(seed), state.step), (n,), jnp.uint32
        )
        # The low bits hold the row index: a maximum is faster than an argmax.
        low = np.uint32((1 << n.bit_length()) - 1)
        draw = jnp.max(
            jnp.where(find_misclassified(state), noise & ~low | (rows + 1).astype(jnp.uint32), 0)
        )
        row = (draw & low).astype(jnp.int32) - 1
        h, temperature = state.potentials[:, row], 1 - state.update_counts / options.imax
        factors = temperature * jnp.exp(-jnp.abs(h) / (input_count * temperature))
        factors = jnp.where(
            (units < state.n_units) & ((h >= 0) != y[row]) & (temperature > 0), factors, -1
        )
        return row, jnp.argmax(factors), factors.max()

    def update_unit(state: _State, row: Array, unit: Array, factor: Array) -> _State:
        before = state.potentials[unit]
        change = (y[row].astype(jnp.float32) - (before[row] >= 0)) * factor
        weights = state.weights[unit] + change * x[row]
        after = x @ weights if kernel is None else before + change * kernel[row]
        return state._replace(
            weights=state.weights.at[unit].set(weights),
            potentials=state.potentials.at[unit].set(after),
            votes=state.votes + (after >= 0) - (before >= 0),
            update_counts=state.update_counts.at[unit].add(1),
            step=state.step + 1,
        )

    def train_units(state: _State) -> tuple[_State, jax.Array]:
        """Updates until no unit will learn a row, and returns that row, or -1 if none is wrong."""

        def should_update(carry: tuple[_State, tuple[jax.Array, ...]]) -> jax.Array:
            row, _, factor = carry[1]
            return (row >= 0) & (factor >= options.gfac)

        def run_step(
            carry: tuple[_State, tuple[jax.Array, ...]],
        ) -> tuple[_State, tuple[jax.Array, ...]]:
            state, choice = carry
            state = update_unit(
                state._replace(error_counts=state.error_counts.at[choice[0]].add(1)), *choice
            )
            return state, select_update(state)

        state, (row, _, _) = jax.lax.while_loop(
            should_update, run_step, (state, select_update(state))
        )
        return state, row

    def add_unit(state: _State, row: Array) -> _State:
        error_counts = state.error_counts.at[row].add(1).astype(jnp.float32)
        bound = error_counts.mean(where=state.is_retained) + options.phi * error_counts.std(
            where=state.is_retained
        )
        state = state._replace(
            votes=state.votes + 1,  # a unit of zeros is on
            update_counts=jnp.zeros_like(state.update_counts),
            error_counts=jnp.zeros_like(state.error_counts),
            is_retained=state.is_retained & ~(error_counts > bound),
            n_units=state.n_units + 1,
        )
        return update_unit(state, row, state.n_units - 1, 1.0)

    def run_stage(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        return train_units(add_unit(*carry))

    state = _State(
        weights=jnp.zeros((len(units), weight_count), jnp.float32),
        potentials=jnp.zeros((len(units), n), jnp.float32),
        votes=jnp.ones(n, jnp.int32),
        update_counts=jnp.zeros(len(units), jnp.int32),
        error_counts=jnp.zeros(n, jnp.int32),
        is_retained=is_used,
        n_units=jnp.int32(1),
        step=jnp.int32(0),
    )
    state, row = jax.lax.while_loop(
        lambda carry: (carry[1] >= 0) & (carry[0].n_units < len(units)),
        run_stage,
        train_units(state),
    )
    return state.weights, state.n_units, row < 0


def _fit(key: Array, x: Array, y: Array, is_used: Array, options: CMantecOptions) -> CMantec:
    size, feature_count = round_to_bucket(len(x), 256, 4), x.shape[1]
    result = _train_network(
        derive_seed(key),
        pad_to(x.astype(np.float32), size, round_to_bucket(feature_count, 16, 2)),
        pad_to(y > 0, size),
        pad_to(is_used > 0, size),
        np.float32(feature_count),
        options,
    )
    weights, unit_count, converged = place_like(result, x)
    return CMantec(weights[:, :feature_count], weights[:, -1], unit_count, converged)


_fit_on_device = jax.jit(_fit)


def fit_cmantec(
    key: Array,
    x: Array,
    y: Array,
    options: CMantecOptions | None = None,
    *,
    rows: Array | None = None,
) -> CMantec:
    """Grows a network of threshold units until it classifies the retained rows.

    Args:
      key: decides the order in which misclassified rows are learnt.
      x: `[n, d]` finite inputs of order 1.
      y: `[n]` of 0/1 or -1/1. Under `jit` both domains are assumed.
      options: by default, `CMantecOptions()`.
      rows: `[n]` Boolean that marks the training rows, so that `vmap` can run over folds.

    Returns:
      A `CMantec` with `[max_units, d]` weights.

    Examples:
      >>> x, xor = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
      >>> cmantec_predict(fit_cmantec(jax.random.key(0), x, xor), x).tolist()
      [0, 1, 1, 0]

    References:
      Subirats, Franco and Jerez (2012).
    """
    chex.assert_shape([x, y], [(None, None), (len(x),)])
    validate_range("x", x, remedy="fill its missing values")
    validate_members("y", y, (0, 1, -1))
    fit = _fit_on_device if has_jax_arrays(x, y, rows) else _fit
    return fit(
        key, x, y, np.ones(len(x), bool) if rows is None else rows, options or CMantecOptions()
    )


def compute_cmantec_margin(model: CMantec, x: Array) -> Array:
    """Returns the `[n]` signed distances to the plane of the unit that casts the deciding vote."""
    xp = get_namespace(x, model.weights)
    norms = xp.linalg.norm(model.weights, axis=1) + _MIN_NORM
    distances = (matmul(x.astype(xp.float32), model.weights.T) + model.biases) / norms
    distances = xp.where(xp.arange(len(norms)) < model.n_units, distances, xp.inf)
    return xp.sort(distances, axis=1)[:, model.n_units // 2]


def cmantec_predict(model: CMantec, x: Array) -> Array:
    """Predicts by the majority of the units.

    Args:
      model: from `fit_cmantec`.
      x: `[n, d]`.

    Returns:
      `[n]` int32: 1 where at least half of the units are on.

    References:
      Subirats, Franco and Jerez (2012).
    """
    return (compute_cmantec_margin(model, x) >= 0).astype(np.int32)
