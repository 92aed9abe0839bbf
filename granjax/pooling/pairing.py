"""One pooling layer's greedy pairing, on fixed shapes."""

from typing import NamedTuple

import chex
import numpy as np

from granjax._utils.arrays import Array, Scalar, get_namespace, set_entries, while_loop

_ROWS_PER_STEP = 16


class _PairingState(NamedTuple):
    """`[d]` each."""

    is_unpaired: Array  # and still has a candidate at or above alpha
    partner: Array
    best_partner: Array
    best_score: Array


def pair_greedily(association: Array, is_available: Array, alpha: Scalar) -> Array:
    """Pairs the available neurons with the highest association ≥ alpha, and repeats.

    Args:
      association: `[d, d]` symmetric. Ties go to the lowest indices.
      is_available: `[d]` Boolean.
      alpha: the minimum association of a pair.

    Returns:
      `[d]`: each neuron's partner, or its own index if it has none.
    """
    chex.assert_rank([association, is_available], [2, 1])
    xp = get_namespace(association, is_available, alpha)
    indices = xp.arange(len(is_available))

    def find_best_partners(rows: Array, is_candidate: Array) -> tuple[Array, Array]:
        scores = xp.where(is_candidate, association[rows], -xp.inf)
        scores = set_entries(scores, (indices[: len(rows)], rows), -xp.inf)
        best = scores.argmax(axis=1)
        return best, scores[indices[: len(rows)], best]

    def make_state(is_unpaired: Array, partner: Array, best: Array, score: Array) -> _PairingState:
        return _PairingState(
            is_unpaired & (score >= alpha) & (score > -xp.inf), partner, best, score
        )

    # Mutual best partners pair whatever the others do. Only neurons whose best partner was taken
    # search again, the highest scores first, so a step costs O(d) instead of O(d²).
    def pair_mutual_partners(state: _PairingState) -> _PairingState:
        is_unpaired, partner, best, score = state
        is_mutual = is_unpaired & is_unpaired[best] & (best[best] == indices)
        is_unpaired, partner = is_unpaired & ~is_mutual, xp.where(is_mutual, best, partner)
        priority = xp.where(is_unpaired & ~is_unpaired[best], -score, xp.inf)
        rows = priority.argsort(stable=True)[:_ROWS_PER_STEP]
        new_best, new_score = find_best_partners(rows, is_unpaired)
        best, score = set_entries(best, rows, new_best), set_entries(score, rows, new_score)
        return make_state(is_unpaired, partner, best, score)

    initial = make_state(is_available, indices, *find_best_partners(indices, is_available))
    return while_loop(
        lambda state: state.is_unpaired.any(), pair_mutual_partners, initial, traced=xp is not np
    ).partner
