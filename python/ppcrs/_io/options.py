"""The options for reading a table file, with their validation."""

import codecs
import re
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real

from ppcrs._columns.categorical import format_as_text
from ppcrs._columns.option_style import OptionStyle
from ppcrs._columns.reader import ColumnKey
from ppcrs._utils.param_validation import check_choice, check_count, check_n_jobs

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_PATTERN_WITH_YEAR = re.compile(".*%[YyFDG].*")


@dataclass(kw_only=True)
class ReadOptions:
    """The parameters of `read_table`, which documents them, and those of the command line.

    An option that is None is detected from the file.
    """

    label: ColumnKey | None = None
    ignore: Collection[ColumnKey] = ()
    categorical: Collection[ColumnKey] = ()
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    keep: Collection[ColumnKey] = ()
    sheet: str | int | None = None
    na_values: Collection[str] = ()
    date_format: str | None = None
    n_jobs: int | None = None
    # The columns that `ppcrs predict` copies to its output.
    id_columns: Collection[ColumnKey] = ()
    # If the file is read for prediction: the names of the model's inputs, and the number of columns
    # of its training table, of which the model may use only some.
    feature_names: Collection[str] = ()
    n_features: int | None = None
    # How errors and notes name these options. The command line passes `OptionStyle.FLAG`.
    option_style: OptionStyle = OptionStyle.PARAMETER

    def __post_init__(self) -> None:
        render = self.option_style.render
        self.ignore, self.categorical, self.keep = (
            [keys] if isinstance(keys, ColumnKey) else list(keys or ())
            for keys in (self.ignore, self.categorical, self.keep)
        )
        markers = [self.na_values] if isinstance(self.na_values, str | Real) else self.na_values
        self.na_values = [
            marker for marker in dict.fromkeys(map(format_as_text, markers or ())) if marker
        ]
        if self.date_format is not None and not _PATTERN_WITH_YEAR.fullmatch(self.date_format):
            raise ValueError(
                f"{render('--date-format')} must be a strptime pattern with a year, such as "
                f"%d/%m/%Y, not {self.date_format!r}"
            )
        if self.sep is not None:
            self.sep = _SEPARATOR_NAMES.get(self.sep.lower(), self.sep)
            if len(self.sep.encode()) != 1 or self.sep.isalnum() or self.sep in '".+-\r\n':
                raise ValueError(
                    f"{render('--sep')} must be one character such as ; or |, or tab or space, "
                    f"not {self.sep!r}"
                )
        if self.decimal is not None:
            check_choice(render("--decimal"), self.decimal, (".", ","))
        if self.skip_rows is not None:
            check_count(render("--skip-rows"), self.skip_rows, 0)
        check_n_jobs(self.n_jobs)
        try:
            # Encoding a string rejects the codecs that are not text encodings, such as base64.
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise ValueError(f"{render('--encoding')} {self.encoding!r} is not known") from None

    @property
    def mentioned_names(self) -> list[str]:
        """The column keys in any option that are strings, and so may be headings."""
        keys = self.label, *self.ignore, *self.categorical, *self.keep, *self.id_columns
        return [key for key in keys if isinstance(key, str)]
