"""ARFF, dense and sparse, with labels named as in Mulan or counted as in MEKA."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Matrix
from granjax.data.column_format import DATE, ColumnFormat
from granjax.data.formats.arff_header import (
    QUOTED,
    WEIGHT,
    Attribute,
    is_unit_weight,
    read_header,
    unquote,
)
from granjax.data.numbers import format_number
from granjax.data.table import Table, TableFile, find_cell, to_arrow_strings
from granjax.data.text import strip_compression_suffix

_QUOTED_OR_COMMENT = re.compile(rf"{QUOTED}|%.*")
_LABEL_COUNT = re.compile(r"(?:^|\s)-[Cc]\s*([+-]?\d+)")
# Replaces a quoted value, so that rows can be split at every comma. Decoded text has no NUL.
_PLACEHOLDER = "\0"


def _split_tokens(text: str) -> list[str]:
    """Splits at whitespace and commas, which Weka treats alike."""
    return text.replace(",", " ").split()


def _split_fields(text: str, column_count: int) -> list[str]:
    """Splits at commas if that gives `column_count` fields, which may be empty or have spaces."""
    fields = text.split(",")
    if len(fields) == column_count:
        return fields
    tokens = _split_tokens(text)
    return tokens if len(tokens) == column_count or len(fields) == 1 else fields


class _DataSection:
    """The rows after `@data`, without quotes and comments, and their line numbers."""

    def __init__(self, attributes: list[Attribute], lines: Iterable[tuple[int, str]]) -> None:
        self.attributes = attributes
        self.quoted: list[str] = []
        self.rows: list[str] = []
        self.line_numbers: list[int] = []
        for line_number, line in lines:
            if "'" in line or '"' in line or "%" in line:
                line = _QUOTED_OR_COMMENT.sub(self._replace_quoted_or_comment, line)
            line = line.strip()
            if line.rfind("{") > 0 and (weight := WEIGHT.search(line)):
                if not is_unit_weight(weight[1]):
                    raise ValueError(
                        f"line {line_number}: row weights are not supported; remove them"
                    )
                line = line[: weight.start()].rstrip()
            if line:
                self.rows.append(line)
                self.line_numbers.append(line_number)

    def _replace_quoted_or_comment(self, match: re.Match[str]) -> str:
        if match[0].startswith("%"):
            return ""
        self.quoted.append(unquote(match[0]))
        return f"{_PLACEHOLDER}{len(self.quoted) - 1}"

    def _parse_cell(self, row: int, column: int, token: str) -> float:
        """Parses one cell of any type; the slow path, whose errors name the line."""
        token, attribute = token.strip(), self.attributes[column]
        if token in ("?", ""):
            return np.nan
        try:
            return attribute.parse_value(
                self.quoted[int(token[1:])] if token[0] == _PLACEHOLDER else token
            )
        except ValueError as error:
            raise ValueError(
                f"line {self.line_numbers[row]}, {attribute.name!r}: {error}"
            ) from None

    def _parse_dense_rows(self, rows: Sequence[int]) -> np.ndarray:
        column_count, texts = len(self.attributes), [self.rows[row] for row in rows]
        if all(attribute.is_numeric for attribute in self.attributes):
            try:
                numeric_lines = (text.replace("?", "nan") for text in texts)
                values = np.loadtxt(numeric_lines, delimiter=",", comments=None, ndmin=2)
                if values.shape[1] == column_count:
                    return values
            except ValueError:
                pass  # the slow path below reports the line and the attribute
        cells = [_split_fields(text, column_count) for text in texts]
        for row, fields in zip(rows, cells, strict=True):
            if len(fields) != column_count:
                raise ValueError(
                    f"line {self.line_numbers[row]} has {len(fields)} fields, but the header "
                    f"declares {column_count}; correct the row, or check that the file "
                    "is not cut off"
                )
        values = np.empty((len(rows), column_count))
        for column, tokens in enumerate(zip(*cells, strict=True)):
            values[:, column] = self._parse_cells(tokens, rows, [column] * len(rows))
        return values

    def _parse_cells(
        self,
        tokens: Sequence[str],
        rows: Sequence[int] | np.ndarray,
        columns: Sequence[int] | np.ndarray,
    ) -> np.ndarray:
        """Parses cells whose attributes are either all numeric or all non-numeric."""
        if len(tokens) and self.attributes[columns[0]].is_numeric:
            try:
                return np.array(tokens, dtype=float)
            except ValueError:
                pass
        return np.array(list(map(self._parse_cell, rows, columns, tokens)))

    def _split_sparse_row(self, row: int) -> list[str]:
        text = self.rows[row]
        tokens = _split_tokens(text[1:-1])
        if text[-1] != "}" or len(tokens) % 2:
            raise ValueError(
                f"line {self.line_numbers[row]} is not a sparse row such as {{3 1, 6 0.5}}; "
                "correct it, or check that the file is not cut off"
            )
        return tokens

    def _parse_sparse_rows(self, rows: Sequence[int]) -> sp.csr_array:
        column_count, tokens, counts = len(self.attributes), [], []
        for row in rows:
            entries = self._split_sparse_row(row)
            tokens += entries
            counts.append(len(entries) // 2)
        row_indices, source_rows = np.repeat(np.arange(len(rows)), counts), np.repeat(rows, counts)
        index_of = {str(index): index for index in range(column_count)}
        columns = np.fromiter(
            (index_of.get(token, -1) for token in tokens[::2]), int, len(row_indices)
        )
        if (columns < 0).any():
            first = int(columns.argmin())
            raise ValueError(
                f"line {self.line_numbers[source_rows[first]]}: {tokens[2 * first]!r} is not "
                f"an attribute index from 0 to {column_count - 1}"
            )
        cells = np.sort(row_indices * column_count + columns, kind="stable")
        if len(duplicates := cells[1:][cells[1:] == cells[:-1]]):
            row_index, column = divmod(duplicates[0], column_count)
            raise ValueError(
                f"line {self.line_numbers[rows[row_index]]} gives index {column} twice"
            )

        values, texts = np.empty(len(columns)), np.array(tokens[1::2], dtype=object)
        is_numeric = np.array([attribute.is_numeric for attribute in self.attributes])[columns]
        for mask in (is_numeric, ~is_numeric):
            values[mask] = self._parse_cells(texts[mask].tolist(), source_rows[mask], columns[mask])
        chunks = [(values, row_indices, columns)]
        for column, attribute in enumerate(self.attributes):
            if attribute.implicit_value != 0:
                omitted_rows = np.setdiff1d(np.arange(len(rows)), row_indices[columns == column])
                implicit_values = np.full(len(omitted_rows), attribute.implicit_value)
                chunks.append((implicit_values, omitted_rows, np.full_like(omitted_rows, column)))
        values, row_indices, columns = map(np.concatenate, zip(*chunks, strict=True))
        return sp.csr_array((values, (row_indices, columns)), shape=(len(rows), column_count))

    def parse_matrix(self) -> Matrix:
        """Returns all rows as one matrix, which is sparse if any row is."""
        is_sparse = np.array([text[0] == "{" for text in self.rows])
        sparse_rows = np.flatnonzero(is_sparse).tolist()
        dense_rows = np.flatnonzero(~is_sparse).tolist()
        if not sparse_rows:
            return self._parse_dense_rows(dense_rows)
        if not dense_rows:
            return self._parse_sparse_rows(sparse_rows)
        sparse, dense = self._parse_sparse_rows(sparse_rows), self._parse_dense_rows(dense_rows)
        stacked = sp.vstack([sparse, sp.csr_array(dense)], format="csr")
        return stacked[np.argsort(sparse_rows + dense_rows)]


def _validate_binary_values(
    values: Matrix, attributes: list[Attribute], line_numbers: list[int]
) -> None:
    """Checks nominals such as {0,1}, which were parsed as numbers, against their declarations."""
    declarations = [attribute.binary_values for attribute in attributes]
    for declared in set(filter(None, declarations)):
        columns = [index for index, other in enumerate(declarations) if other == declared]
        binary_columns = values[:, columns] if sp.issparse(values) else values.take(columns, axis=1)

        def is_undeclared(cells: np.ndarray, declared: tuple[float, ...] = declared) -> np.ndarray:
            return ~np.logical_or.reduce([np.isnan(cells), *(cells == value for value in declared)])

        if cell := find_cell(binary_columns, is_undeclared):
            raise ValueError(
                f"line {line_numbers[cell[0]]}, {attributes[columns[cell[1]]].name!r}: "
                f"{format_number(binary_columns[cell])!r} is not one of the declared values"
            )


def find_label_files(path: Path) -> list[Path]:
    """Returns the Mulan XML files in the directory of `path` that may name its labels."""
    stem = strip_compression_suffix(path).stem
    stems = stem, re.sub(r"[-_.](train|test|tra|tst|val|valid)\w*$", "", stem)
    return [xml for candidate in stems if (xml := path.with_name(f"{candidate}.xml")).is_file()]


def _read_mulan_labels(path: Path, names: list[str]) -> list[str] | None:
    for xml in find_label_files(path):
        try:
            elements = list(ElementTree.parse(xml).iter())
        except ElementTree.ParseError as error:
            raise ValueError(f"its label list {xml.name} is not valid XML: {error}") from None
        labels = [
            element.get("name", "") for element in elements if element.tag.split("}")[-1] == "label"
        ]
        # A file for prediction may have no label columns.
        if (missing_labels := set(labels) - set(names)) and missing_labels != set(labels):
            raise ValueError(
                f"{xml.name} names the label {min(missing_labels)!r}, which is not an attribute"
            )
        if labels:
            return [] if missing_labels else labels
    return None


def looks_like_arff(text: bytes) -> bool:
    return bool(re.match(rb"(?:\s++|%.*+)*+@relation[^\S\n]", text, re.IGNORECASE))


def read_arff(lines: list[str], path: Path | None) -> TableFile:
    """Reads the lines of an ARFF file; `path` locates its Mulan XML file, if there is one."""
    numbered_lines = enumerate(lines, 1)
    relation, attributes = read_header(numbered_lines)
    section = _DataSection(attributes, numbered_lines)
    if not section.rows:
        raise ValueError("there are no rows after @data")
    values = section.parse_matrix()
    _validate_binary_values(values, attributes, section.line_numbers)
    names = [attribute.name for attribute in attributes]
    labels: list[str] | int | None = _read_mulan_labels(path, names) if path else None
    # MEKA's options follow a colon. Weka's filters leave theirs in the name too, without one.
    if labels is None and (count := _LABEL_COUNT.search(relation.partition(":")[2])):
        labels = int(count[1]) or None
    table = Table(values, names, line_numbers=np.array(section.line_numbers))
    for index, attribute in enumerate(attributes):
        if attribute.parse_date:
            table.formats[index] = DATE
        elif attribute.category_indices is not None:
            levels = tuple(attribute.category_indices)
            indices = np.nan_to_num(table.get_numbers(index), nan=len(levels)).astype(int)
            table.strings[index] = to_arrow_strings([*levels, "?"]).take(indices)
            if not attribute.is_string:
                table.formats[index] = ColumnFormat("category", levels=levels)
    return TableFile(table, labels)
