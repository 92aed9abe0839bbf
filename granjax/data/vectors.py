"""The column type `vector`: cells that are lists of numbers of one length, such as embeddings."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from granjax._utils.limits import MAX_DENSE_CELLS, MAX_VECTOR_SIZE, check_limit
from granjax.data.centring import MAX_MAGNITUDE
from granjax.data.numbers import MISSING_TOKENS
from granjax.data.table import Table
from granjax.distributed.collectives import all_gather

# Longer vectors are embeddings. Their components mean little alone, and as features they do harm.
MAX_NUMERIC_COMPONENTS = 32
_MIN_UNAMBIGUOUS_SIZE = 8  # a shorter list that recurs may be a category, such as an interval
_MIN_EQUAL_SIZE_FRACTION = 0.9  # of lists with fractional numbers; the others are then errors
_WRAPPER = re.compile(r"(?:np\.|numpy\.)?(?:array|float\d+)\(|dtype=\w+")
_PUNCTUATION = str.maketrans("[](){},", " " * 7)


def _parse_components(cell: str) -> np.ndarray | None:
    """Parses a list as JSON, Python, NumPy or PostgreSQL prints it; None if it is not numbers."""
    if cell in MISSING_TOKENS:
        return np.zeros(0)
    cell = _WRAPPER.sub("", cell) if "(" in cell else cell
    items = cell.translate(_PUNCTUATION).replace("null", "nan").replace("None", "nan").split()
    try:
        return np.array(items, float)
    except ValueError:
        return None


def are_vectors(sample: Sequence[str], are_mostly_unique: bool) -> bool:
    """Returns whether the distinct cells in `sample` are lists of numbers of one length."""
    if not all(cell.startswith(("[", "(", "{", "array(")) for cell in sample):
        return False
    parsed = map(_parse_components, sample)
    lists = [np.zeros(1) if items is None else items for items in parsed]
    sizes = collections.Counter(filter(None, map(len, lists)))
    size, count = max(sizes.items(), key=lambda item: item[1], default=(0, 0))
    has_fractions = any((np.floor(items) < items).any() for items in lists)
    min_count = sizes.total() * (_MIN_EQUAL_SIZE_FRACTION if has_fractions else 1)
    return count >= min_count and size >= (2 if are_mostly_unique else _MIN_UNAMBIGUOUS_SIZE)


def read_vectors(table: Table, index: int, size: int) -> np.ndarray:
    """Returns a column as `[n, size]` float32, with NaN for a missing cell or component."""
    check_limit(table.row_count * size, MAX_DENSE_CELLS, "components of vectors")
    strings, codes = table.factorize(index)
    vectors = np.full((len(strings), size), np.nan, np.float32)
    for code, string in enumerate(strings):
        components = _parse_components(string)
        if components is None or np.isinf(components).any():
            problem = "is not a list of finite numbers"
        elif len(components) not in (0, size):
            problem = f"has {len(components):,} numbers, but the column's vectors have {size:,}"
        else:
            vectors[code, : len(components)] = components.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
            continue
        location = table.locate_string(index, string)
        raise ValueError(f"{location}: {string[:40]!r} {problem}; correct or clear it")
    return vectors[codes]


@dataclasses.dataclass(frozen=True)
class VectorColumn:
    """How a column of vectors is encoded.

    Attributes:
      size: the number of components; 0 for an empty column.
      is_block: whether the vectors are a block of `Columns.vectors`, and not only numbers.
    """

    size: int
    is_block: bool

    @classmethod
    def fit(cls, table: Table, index: int, is_block: bool) -> "VectorColumn":
        """Takes the most frequent length, which is the same on every host."""
        strings = [s for s in table.factorize(index)[0] if s not in (*MISSING_TOKENS, "[]")]
        lists = map(_parse_components, strings[:: 1 + len(strings) // 100])
        local_sizes = [len(items) for items in lists if items is not None]
        sizes = collections.Counter(size for host in all_gather(local_sizes) for size in host)
        size = max(sizes, key=sizes.__getitem__, default=0)
        check_limit(size, MAX_VECTOR_SIZE, f"numbers in a vector of {table.names[index]!r}")
        return cls(size, is_block and size > 0)

    @property
    def has_numeric_components(self) -> bool:
        """Whether each component is a numeric feature. Otherwise the vector's presence is one."""
        return self.size > 0 and (self.size <= MAX_NUMERIC_COMPONENTS or not self.is_block)

    @property
    def feature_count(self) -> int:
        return self.size if self.has_numeric_components else 1

    def to_numbers(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the `[n, feature_count]` numeric features of `[n, size]` vectors."""
        if self.has_numeric_components:
            return vectors
        return np.where(np.isnan(vectors).all(axis=1, keepdims=True), np.nan, 0)

    def format_names(self, column_name: str) -> list[str]:
        if not self.has_numeric_components:
            return [column_name]
        return [f"{column_name}[{index}]" for index in range(self.size)]
