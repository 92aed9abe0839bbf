"""Sparse labels, whose memory follows the positive cells even if many rows are unknown."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from granjax._utils.limits import MAX_DENSE_CELLS, check_limit


class LabelMatrix(NamedTuple):
    """`[n, q]` labels. A row whose labels are all unknown is empty in `cells`."""

    cells: sp.csr_array  # float32: 1 for positive, NaN for unknown
    is_unknown_row: np.ndarray  # [n]

    @classmethod
    def from_cells(
        cls, cells: sp.csr_array, is_unknown_row: np.ndarray | bool = False
    ) -> "LabelMatrix":
        """Marks the rows of `cells` that are entirely NaN as unknown too."""
        is_all_nan = (cells != cells).sum(axis=1) == max(cells.shape[1], 1)
        if is_all_nan.any():
            cells = cells.copy()
            cells.data[np.repeat(is_all_nan, np.diff(cells.indptr))] = 0
            cells.eliminate_zeros()
        return cls(cells, is_all_nan | is_unknown_row)

    def select_labels(self, selection: slice | list[int]) -> "LabelMatrix":
        return self.from_cells(self.cells[:, selection].sorted_indices(), self.is_unknown_row)

    def expand(self) -> sp.csr_array:
        """Returns `cells` with NaN stored for every label of an unknown row."""
        if not self.is_unknown_row.any():
            return self.cells
        label_count = self.cells.shape[1]
        cell_count = int(self.is_unknown_row.sum()) * label_count
        check_limit(cell_count, MAX_DENSE_CELLS, "unknown labels", "drop the rows without labels")
        unknown_row = sp.csr_array(np.full((1, label_count), np.nan, np.float32))
        unknown = sp.csr_array(self.is_unknown_row[:, None]) @ unknown_row
        return (self.cells + unknown).sorted_indices()
