"""The DATA argument and the reading options, which every command that reads a table takes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ppcrs import _native, datasets
from ppcrs._columns.option_style import OptionStyle
from ppcrs._columns.reader import TableReader
from ppcrs._io.formats import open_reader
from ppcrs._io.options import ReadOptions
from ppcrs._io.read_table import LabeledTable, read_labeled_table
from ppcrs._io.stream import STANDARD_INPUT
from ppcrs.cli._data_summary import LoadedData


def _make_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@dataclass
class DataOptions:
    """The command-line values that select a table and say how to read it.

    The name of each field after `data` is also the name of its option, and of the field of
    `ReadOptions` that it sets. None means that the option was not given.
    """

    data: Annotated[
        str,
        typer.Argument(metavar="DATA", help="A file, - for standard input, or a data set's name."),
    ]
    label: Annotated[
        str | None,
        _make_option(
            "COL", "The label column: a name, or an index from 0 (negative from the end)."
        ),
    ] = None
    ignore: Annotated[
        list[str] | None, _make_option("COL", "A column to exclude. May be repeated.")
    ] = None
    categorical: Annotated[
        list[str] | None,
        _make_option("COL", "A column of categories that look like numbers. May be repeated."),
    ] = None
    keep: Annotated[
        list[str] | None,
        _make_option("COL", "A feature that looks like a row id. May be repeated."),
    ] = None
    sep: Annotated[
        str | None, _make_option("CHAR", "The field separator: a character, tab or space.")
    ] = None
    decimal: Annotated[str | None, _make_option("CHAR", "The decimal separator: . or ,")] = None
    encoding: Annotated[
        str | None, _make_option("NAME", "The text encoding, such as utf-8 or cp1250.")
    ] = None
    skip_rows: Annotated[int | None, _make_option("N", "Lines to skip above the table.")] = None
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether the first row has the column names."),
    ] = None
    sheet: Annotated[
        str | None, _make_option("NAME", "A workbook's worksheet: a name, or an index from 0.")
    ] = None
    na_values: Annotated[
        list[str] | None,
        _make_option("TEXT", "An additional marker of a missing value. May be repeated."),
    ] = None
    date_format: Annotated[
        str | None, _make_option("PATTERN", "The strptime pattern of dates, such as %d/%m/%Y.")
    ] = None

    def _get_explicit_options(self) -> dict[str, Any]:
        """Return the options that the user gave, by field name."""
        return {
            name: value
            for name, value in asdict(self).items()
            if name != "data" and value not in (None, [])
        }

    def to_read_options(self, **extra_fields: Any) -> ReadOptions:
        """Return the options for a reader, whose messages will name command-line flags."""
        return ReadOptions(
            **self._get_explicit_options(), **extra_fields, option_style=OptionStyle.FLAG
        )

    def to_cli_arguments(self) -> list[str]:
        """Return the arguments that make another command read the same table."""
        looks_like_option = self.data.startswith("-") and self.data != STANDARD_INPUT
        arguments = [f"./{self.data}" if looks_like_option else self.data]
        for name, value in self._get_explicit_options().items():
            if name == "header":
                arguments.append("--header" if value else "--no-header")
            else:
                values = value if isinstance(value, list) else [value]
                arguments += [f"--{name.replace('_', '-')}={item}" for item in values]
        return arguments

    def is_named_dataset(self) -> bool:
        """Return whether `data` is a name in `ppcrs.datasets`. A file of that name has priority.

        Raises `ValueError` if `data` does not exist, or if a named data set has reading options.
        """
        path = Path(self.data)
        if self.data.lower() in datasets.names() and not path.is_file():
            if explicit_options := self._get_explicit_options():
                option = next(iter(explicit_options)).replace("_", "-")
                raise ValueError(
                    f"options such as --{option} apply to files, and {self.data} is a named set"
                )
            return True
        if self.data == STANDARD_INPUT or path.exists():
            return False
        raise ValueError(
            f"{self.data} is neither a file nor a data set ({', '.join(datasets.names())})"
        )

    def load_data(self, split: Literal["train"] | None, n_jobs: int | None) -> LoadedData:
        """Read the table into memory. `split` applies only to a named data set."""
        return self.load_data_with_reader(split, n_jobs)[0]

    def load_data_with_reader(
        self, split: Literal["train"] | None, n_jobs: int | None
    ) -> tuple[LoadedData, TableReader | None]:
        """Like `load_data`, but also return the reader, which can read the fields again.

        The reader is None for a named data set.
        """
        if self.is_named_dataset():
            import pandas as pd

            X, y = datasets.load(self.data, split, as_frame=True)
            table = LabeledTable(X, pd.Series(y, name="label"), _native.FileLayout(), [])
            return LoadedData(self.data, "training rows" if split else "all rows", table), None
        options = self.to_read_options(n_jobs=n_jobs)
        reader = open_reader(self.data, options)
        table = read_labeled_table(reader, options)
        return LoadedData(self.data, f"label column {table.y.name!r}", table), reader


def add_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expand the parameter `data_options` of `command` into the fields of `DataOptions`.

    In the signature that Typer sees, DATA replaces that parameter, and the reading options follow
    the command's other parameters.
    """
    data_parameter, *option_parameters = signature(DataOptions).parameters.values()
    command_parameters = [
        data_parameter if name == "data_options" else parameter
        for name, parameter in signature(command).parameters.items()
    ]

    @wraps(command)
    def run_command(**kwargs: Any) -> None:
        field_values = {field.name: kwargs.pop(field.name) for field in fields(DataOptions)}
        command(data_options=DataOptions(**field_values), **kwargs)

    parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for parameter in (*command_parameters, *option_parameters)
    ]
    run_command.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
