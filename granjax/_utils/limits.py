"""Documented size limits, each checked before the memory is allocated."""

MAX_COLUMNS = 2**21  # features and labels of one table
MAX_LABELS = 2**20
MAX_FLAT_LABELS = 2**16  # without a label tree
MAX_TEXT_BYTES = 2**31  # of one text file, after decompression
MAX_DENSE_CELLS = 2**29  # of any matrix that is stored dense
MAX_MATRIX_COLUMNS = 2**13  # for the GSE and Pearson associations, which are d × d
MAX_BITS = 2**13  # of one ELM
MAX_ELM_COLUMNS = 2**15
MAX_GREEDY_COLUMNS = 2**11
MAX_CLASSES = 2**10  # of a single-label target; `PooledClassifier` takes more
MAX_TEXT_LENGTH = 2**22  # characters of one cell of a text column
MAX_VECTOR_SIZE = 2**13  # numbers in one cell of a vector column
MAX_NGRAMS = 2**18  # of words, and again of characters, for one text column
MAX_COEFFICIENTS = 2**28  # features × labels, to which the vocabularies are truncated
MAX_NGRAM_ENTRIES = 80_000_000  # nonzero n-gram counts in the training texts of one host


def check_limit(size: int, limit: int, unit: str, remedy: str = "") -> None:
    """Raises `ValueError` if `size` exceeds `limit`; `unit` names what is counted."""
    if size > limit:
        suffix = f"; {remedy}" if remedy else ""
        raise ValueError(f"{size:,} {unit} is past the limit of {limit:,}{suffix}")
