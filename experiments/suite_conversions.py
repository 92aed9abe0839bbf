"""Converts a data set's source files to the text of its training file and its test file.

The output is verified by checksum, so any change to a format, however small, is a mismatch.
"""

import io
import string
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

type SplitTexts = tuple[str, str]

_ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital occupation relationship race sex "
    "gain loss hours country income"
)
_COOKING_TEST_ROW_COUNT = 3000  # as in fastText's tutorial
_MORGAN_BIT_COUNT = 2048


def split_indices(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted training and test indices of the seeded 80/20 split."""
    training, test = np.split(np.random.default_rng(0).permutation(row_count), [row_count * 4 // 5])
    return np.sort(training), np.sort(test)


def _split_frame(frame: pd.DataFrame) -> list[pd.DataFrame]:
    return [frame.iloc[indices] for indices in split_indices(len(frame))]


def _split_lines(lines: Sequence[str]) -> list[list[str]]:
    return [[lines[index] for index in indices] for indices in split_indices(len(lines))]


def _join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _read_lines(path: Path) -> list[str]:
    return [line for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]


def _read_arff(path: Path) -> tuple[list[list[str]], list[str]]:
    """Returns the words of each attribute's declaration, and the data lines."""
    lines = [line.strip() for line in _read_lines(path) if not line.startswith("%")]
    attributes = [line.split()[1:] for line in lines if line.lower().startswith("@attribute")]
    return attributes, [line for line in lines if not line.startswith("@")]


def _format_csv(frames: Iterable[pd.DataFrame]) -> SplitTexts:
    training, test = (
        frame.to_csv(index=False, float_format="%g", lineterminator="\n") for frame in frames
    )
    return training, test


def _make_text_frame(texts: Iterable[str], tags: Iterable[Iterable[str]]) -> pd.DataFrame:
    return pd.DataFrame({"text": list(texts), "tags": ["|".join(row) for row in tags]})


def _format_libsvm_line(labels: Iterable[int], features: Iterable[tuple[int, float]]) -> str:
    pairs = " ".join(f"{index}:{value:g}" for index, value in features)
    return f"{','.join(map(str, labels))} {pairs}"


def _format_libsvm(splits: Iterable[list[str]], feature_count: int, label_count: int) -> SplitTexts:
    training, test = (
        _join_lines([f"{len(lines)} {feature_count} {label_count}", *lines]) for lines in splits
    )
    return training, test


def _parse_arff_row(line: str) -> list[tuple[int, float]]:
    """Returns the indices and values of a sparse or dense row's nonzero cells."""
    cells: Iterable[Sequence[Any]]
    if line.startswith("{"):
        cells = (cell.split() for cell in line.strip("{}").split(",") if cell.strip())
    else:
        cells = enumerate(line.split(","))
    return [(int(index), float(value)) for index, value in cells if float(value)]


def convert_word_counts(*paths: Path, feature_indices: range, label_indices: range) -> SplitTexts:
    """Converts a training and a test ARFF file, or one file to be split, to LIBSVM."""

    def convert_line(line: str) -> str:
        cells = _parse_arff_row(line)
        return _format_libsvm_line(
            (label_indices.index(k) for k, _ in cells if k in label_indices),
            ((feature_indices.index(k), value) for k, value in cells if k in feature_indices),
        )

    splits = [list(map(convert_line, _read_arff(path)[1])) for path in paths]
    if len(splits) == 1:
        splits = _split_lines(splits[0])
    return _format_libsvm(splits, len(feature_indices), len(label_indices))


def convert_mldr(path: Path) -> SplitTexts:
    """Converts an R data file that holds one `mldr` object to LIBSVM."""
    import rdata

    (dataset,) = rdata.read_rda(path).values()

    def read_columns(positions: Iterable[float]) -> sp.csr_array:
        # R's positions start at 1. A column of numbers may be stored as strings or as a factor.
        columns = (dataset["dataset"].iloc[:, int(k) - 1].to_numpy(dtype=float) for k in positions)
        return sp.vstack([sp.csr_array(column[None]) for column in columns]).T.tocsr()

    x, y = read_columns(dataset["attributesIndexes"]), read_columns(dataset["labels"]["index"])
    features, labels = x.tolil(), y.tolil()
    lines = [
        _format_libsvm_line(row_labels, zip(indices, values, strict=True))
        for row_labels, indices, values in zip(
            labels.rows, features.rows, features.data, strict=True
        )
    ]
    return _format_libsvm(_split_lines(lines), x.shape[1], y.shape[1])


def convert_goemotions(names: Path, training: Path, development: Path, test: Path) -> SplitTexts:
    label_names = _read_lines(names)

    def read_split(path: Path) -> pd.DataFrame:
        frame = pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False)
        tags = ([label_names[int(k)] for k in cell.split(",")] for cell in frame[1])
        return _make_text_frame(frame[0], tags)

    return _format_csv([pd.concat(map(read_split, (training, development))), read_split(test)])


def convert_cooking(path: Path) -> SplitTexts:
    texts, tags = [], []
    for line in _read_lines(path):
        words = line.split(" ")
        texts.append(" ".join(word for word in words if not word.startswith("__label__")))
        tags.append([w.removeprefix("__label__") for w in words if w.startswith("__label__")])
    frame = _make_text_frame(texts, tags)
    return _format_csv([frame[:-_COOKING_TEST_ROW_COUNT], frame[-_COOKING_TEST_ROW_COUNT:]])


def convert_netflix(path: Path) -> SplitTexts:
    # `read_text` also translates the line endings inside quoted cells.
    frame = pd.read_csv(io.StringIO(path.read_text(encoding="utf-8")), dtype=str, na_filter=False)
    texts = frame["title"] + ". " + frame["description"]
    return _format_csv(_split_frame(_make_text_frame(texts, frame["listed_in"].str.split(", "))))


def convert_disasters(*paths: Path) -> SplitTexts:
    frame = pd.concat(pd.read_csv(path, dtype=str, na_filter=False) for path in paths)
    labels = frame.loc[:, "related":"direct_report"]
    tags = (labels.columns[row] for row in labels.to_numpy() == "1")
    return _format_csv(_split_frame(_make_text_frame(frame["message"], tags)))


def convert_tox21(path: Path) -> SplitTexts:
    """Writes sparse ARFF with Morgan fingerprints, without the molecules that RDKit rejects."""
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdFingerprintGenerator

    labels = pd.read_csv(path, dtype=str, index_col="smiles").fillna("?")
    label_count = labels.shape[1]
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=_MORGAN_BIT_COUNT)
    lines = []
    with rdBase.BlockLogs():
        for smiles, *values in labels.itertuples():
            if (molecule := Chem.MolFromSmiles(smiles)) is None:
                continue
            bits = generator.GetFingerprint(molecule).GetOnBits()
            cells = [f"{index} {value}" for index, value in enumerate(values) if value != "0"]
            cells += [f"{label_count + bit} 1" for bit in bits]
            lines.append("{" + ",".join(cells) + "}")
    header = [
        f"@relation 'tox21: -C {label_count}'",
        *(f"@attribute {name} {{0,1}}" for name in labels.columns),
        *(f"@attribute morgan{bit} numeric" for bit in range(_MORGAN_BIT_COUNT)),
        "@data",
    ]
    training, test = (_join_lines(header + split) for split in _split_lines(lines))
    return training, test


def convert_adult(*paths: Path) -> SplitTexts:
    """UCI's test file starts with a `|` comment, and has a period after each label."""
    names = _ADULT_COLUMNS.split()
    frames = (
        pd.read_csv(path, names=names, skipinitialspace=True, comment="|", na_values="?", dtype=str)
        for path in paths
    )
    return _format_csv(frame.assign(income=frame["income"].str.rstrip(".")) for frame in frames)


def convert_electricity(path: Path) -> SplitTexts:
    return _format_csv(_split_frame(pd.read_csv(path)))


def convert_letter(path: Path) -> SplitTexts:
    """Replaces the class codes, in ascending order, by the letters A to Z."""
    frame = pd.read_csv(path, sep="\t").rename(columns={"class": "target"})
    codes, _ = pd.factorize(frame.pop("target"), sort=True)
    return _format_csv(
        _split_frame(frame.assign(letter=[string.ascii_uppercase[k] for k in codes]))
    )


def convert_flu_shot(features: Path, labels: Path) -> SplitTexts:
    frame = pd.read_csv(features).drop(columns="h1n1_vaccine")
    label_frame = pd.read_csv(labels, index_col=0).add_prefix("y_")
    return _format_csv(_split_frame(frame.join(label_frame, on="unique_id")))


def convert_myocardial(path: Path) -> SplitTexts:
    """Drops `SUM`, which counts the labels, and reduces the cause of death `LET_IS` to 0 or 1."""
    frame = pd.read_csv(path)
    labels = (frame.loc[:, "FIBR_PREDS":"LET_IS"] > 0).astype(int)
    features = frame.drop(columns=[*labels.columns, "SUM"])
    return _format_csv(_split_frame(features.join(labels.add_prefix("y_"))))


def _read_hierarchical_arff(path: Path) -> pd.DataFrame:
    """Returns the features, and a column per class that is 1 for the class and its descendants."""
    (*attributes, (_, _, hierarchy)), lines = _read_arff(path)
    rows = [line.split(",") for line in lines]
    features = pd.DataFrame([row[:-1] for row in rows], columns=[name for name, _ in attributes])
    label_cells = [f"@{row[-1]}@".replace("@", "/@") for row in rows]
    labels = {
        f"y_{name.replace('/', '.')}": [int(f"@{name}/" in cell) for cell in label_cells]
        for name in hierarchy.split(",")
    }
    return features.mask(features == "?").astype(float).join(pd.DataFrame(labels))


def convert_cellcycle(*paths: Path) -> SplitTexts:
    training, validation, test = map(_read_hierarchical_arff, paths)
    return _format_csv([pd.concat([training, validation]), test])
