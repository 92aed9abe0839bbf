"""How the cells of one column are written."""

import dataclasses

NUMERIC_VALUE_TYPES = ("number", "duration", "date")


@dataclasses.dataclass(frozen=True)
class ColumnFormat:
    """The defaults describe plain numbers. A schema stores only the formats that differ.

    Attributes:
      value_type: "number", "duration", "date" or "string"; "path" for strings such as URLs; or
        "category" or "text" if the source declares that.
      decimal_mark: "." or ","; empty if unknown: for integers in a `;` file, or in format 1 or 2.
      thousands_mark: "." or ",", if training had one.
      unit: the unit or currency of every cell, such as "kg" or "$".
      date_order: "day first", "month first" or "year first" if training decided it, and
        "ambiguous" if training needed an order and did not decide it.
      max_year: a two-digit year lies in the century that ends with this one.
      has_early_times: a date column had times of day within a few years of 1970, so that small
        numbers are plausible as seconds.
      accepts_dates: a number column is large enough to hold seconds since 1970.
      missing_tokens: this column's own strings for a missing value, such as "TBD".
      list_syntax: that of a column of tags; see `list_syntax`.
      levels: the declared categories.
      is_ordered: whether `levels` ascend.
    """

    value_type: str = "number"
    decimal_mark: str = "."
    thousands_mark: str = ""
    unit: str = ""
    date_order: str = ""
    max_year: int = 2068
    has_early_times: bool = False
    accepts_dates: bool = False
    missing_tokens: tuple[str, ...] = ()
    list_syntax: str = ""
    levels: tuple[str, ...] = ()
    is_ordered: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.value_type in NUMERIC_VALUE_TYPES


PLAIN_NUMBER, DATE, STRING = ColumnFormat(), ColumnFormat("date"), ColumnFormat("string")
