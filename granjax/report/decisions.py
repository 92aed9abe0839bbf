"""What a threshold trades on the test rows, and which labels are mistaken for one another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax.estimators.assessment import LabelOutcomes

_MAX_CONFUSIONS, _MIN_CONFUSED_ROWS = 20, 2
_MAX_PAIRS_PER_LABEL = 3  # else one frequent label fills the list


class SparseOutcomes(NamedTuple):
    """`[n, labels]` matrices, as in `LabelOutcomes`. A probability that is not stored is 0."""

    y_true: sp.csr_array  # NaN for unknown
    probabilities: sp.csr_array
    predicted: sp.csr_array
    names: list[str]

    @classmethod
    def from_known_rows(cls, outcomes: LabelOutcomes) -> "SparseOutcomes":
        """Drops the rows whose labels are all unknown."""
        rows = np.flatnonzero(~outcomes.is_unknown_row)
        y_true, probabilities, predicted = (sp.csr_array(matrix[rows]) for matrix in outcomes[:3])
        return cls(y_true, probabilities, predicted, outcomes.names)

    def select_label(self, label_index: int) -> list[np.ndarray]:
        """Returns one label's `[n]` true values, probabilities and decisions."""
        return [matrix[:, [label_index]].toarray()[:, 0] for matrix in self[:3]]

    def list_scored_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the true values and the probabilities of the known cells that have one stored."""
        cells = self.probabilities.tocoo()
        y_true = self.y_true[cells.coords]
        return y_true[y_true == y_true], cells.data[y_true == y_true]

    def find_true_positives(self) -> sp.csr_array:
        return self.predicted.multiply(self.y_true > 0)

    def find_false_positives(self) -> sp.csr_array:
        return self.predicted > (self.y_true != 0)  # NaN != 0

    def find_false_negatives(self) -> sp.csr_array:
        return (self.y_true > 0) > self.predicted


def sweep_thresholds(outcomes: SparseOutcomes, thresholds: Sequence[float]) -> pd.DataFrame:
    """Returns the micro-averaged scores of `probability >= threshold`, indexed by threshold."""
    y_true, probabilities = outcomes.list_scored_cells()
    limits = np.asarray(thresholds, probabilities.dtype)
    predicted_count, true_positive_count = (
        pd.Series(len(values) - np.sort(values).searchsorted(limits), thresholds)
        for values in (probabilities, probabilities[y_true > 0])
    )
    positive_count = np.count_nonzero(outcomes.y_true.data > 0)
    return pd.DataFrame(
        {
            "precision": true_positive_count / predicted_count,
            "recall": true_positive_count / positive_count,
            "F1": 2 * true_positive_count / (predicted_count + positive_count),
            "labels_per_row": predicted_count / outcomes.y_true.shape[0],
        }
    )


def find_confusions(outcomes: SparseOutcomes) -> list[dict[str, Any]]:
    """Returns the commonest pairs of a missed label and a wrongly predicted one in the same row."""
    missed, wrong = outcomes.find_false_negatives(), outcomes.find_false_positives()
    pairs = (missed.T.astype(np.int32) @ wrong.astype(np.int32)).tocoo()
    supports = (outcomes.y_true > 0).sum(axis=0)
    frame = pd.DataFrame({"missed": pairs.row, "wrong": pairs.col, "row_count": pairs.data})
    frame = frame[frame["row_count"] >= _MIN_CONFUSED_ROWS]
    frame = frame.sort_values(["row_count", "missed", "wrong"], ascending=[False, True, True])
    for column in ("wrong", "missed"):
        frame = frame.groupby(column).head(_MAX_PAIRS_PER_LABEL)
    return [
        {
            "missed": outcomes.names[missed_index],
            "predicted": outcomes.names[wrong_index],
            "row_count": row_count,
            "fraction": row_count / supports[missed_index],
        }
        for missed_index, wrong_index, row_count in frame[:_MAX_CONFUSIONS].to_numpy().tolist()
    ]
