"""Rewrites the tables in the README and the docs from the CSV files in docs/results/.

A table follows a comment that names its file, an optional query, and a format for each column:

    <!-- table bits/widths where bits > 60
    data set: {dataset} | bits: {bits:.0f} -->
"""

import re
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
_TABLE_PATTERN = re.compile(
    r"(<!-- table (\S+)(?: where ([^\n]+))?\n(.+?) -->\n)(?:\|[^\n]*\n)*", re.DOTALL
)


def _render_table(match: re.Match[str]) -> str:
    """Returns the matched comment, followed by the Markdown table that it specifies."""
    frame = pd.read_csv(ROOT / "docs" / "results" / f"{match[2]}.csv")
    rows = (frame.query(match[3]) if match[3] else frame).to_dict("records")
    columns = dict(entry.strip().split(": ", 1) for entry in match[4].split("|"))
    cells = [[template.format(**row) for template in columns.values()] for row in rows]
    cells = [["–" if re.search(r"\bnan\b", cell) else cell for cell in row] for row in cells]
    lines = [list(columns), ["---"] * len(columns), *cells]
    return match[1] + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def list_pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def regenerate_tables(text: str) -> str:
    """Returns `text` with every generated table rebuilt from its CSV file."""
    return _TABLE_PATTERN.sub(_render_table, text)


if __name__ == "__main__":
    for page in list_pages():
        page.write_text(regenerate_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
