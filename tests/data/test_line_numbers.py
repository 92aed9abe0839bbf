import csv
import io
import random

import pytest

from granjax.data.formats.delimited import read_delimited


@pytest.mark.parametrize("delimiter", ",\t")
def test_cells_and_line_numbers_match_python_csv(delimiter):
    rng, compared_count = random.Random(0), 0
    for _ in range(300):
        rows = [["number", "note", "flag"]]
        for index in range(rng.randint(3, 8)):
            note = "".join(rng.choices(['"', delimiter, " ", "\n", "é", "x" * 70], k=5))
            rows += [[]] * (rng.random() < 0.2) + [[f"{index}.5", f"a{note}z", "1"]]
        stream = io.StringIO()
        csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(rows)
        reader, expected_lines = csv.reader(io.StringIO(stream.getvalue()), delimiter=delimiter), []
        for row in reader:
            expected_lines += [reader.line_num - "".join(row).count("\n")] * bool(row)
        try:
            table = read_delimited(stream.getvalue().encode(), ["note"]).table
        except ValueError as error:
            # Each line of the quoted cell has the table's number of tabs, so it may be two rows.
            assert delimiter == "\t" and "left open" in str(error)
            continue
        assert table.line_numbers.tolist() == expected_lines[1:]
        assert table.get_strings(1).tolist() == [row[1] for row in rows[1:] if row]
        compared_count += 1
    assert compared_count > 250
