"""The `ppcrs reduce` command."""

import io
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray
from xopen import xopen

from ppcrs import _native
from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.reader import RecordBatch, TableReader
from ppcrs._io.formats import has_binary_suffix
from ppcrs._io.label_column import get_labeled_mask, normalize_labels
from ppcrs._io.options import ReadOptions
from ppcrs._io.stream import COMPRESSION_SUFFIXES
from ppcrs._method_spec import parse_steps
from ppcrs._utils.formatting import format_count
from ppcrs.cli._arguments import (
    JobsOption,
    JsonOption,
    SeedOption,
    check_output_path,
    is_standard_output,
)
from ppcrs.cli._data_options import DataOptions, add_data_options
from ppcrs.cli._output import escape_csv_field, format_json, print_stderr, print_stdout


@add_data_options
def reduce(
    data_options: DataOptions,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A CSV or .tsv file, which may be compressed."
        ),
    ],
    method: Annotated[
        str, typer.Option(metavar="M", help="Reducers joined by +. Parameters follow a colon.")
    ] = "wilson+hart",
    standardize: Annotated[
        bool, typer.Option(help="Measure distances on standardised features.")
    ] = True,
    seed: SeedOption = 0,
    jobs: JobsOption = None,
    json: JsonOption = False,
) -> None:
    """Edit or condense a file, or a named set's training rows, and write the remaining rows.

    \b
    Examples:
      ppcrs reduce digits --method wilson+hart -o few.csv
      ppcrs reduce plants.csv --method chen:n_prototypes=50 -o few.csv
    """
    # This module imports scikit-learn, and `ppcrs predict` must start without it.
    from ppcrs._pipeline.reduction import reduce_table

    check_output_path(output, data_options.data)
    if has_binary_suffix(output) or output.suffix.lower() in (".arff", ".zip"):
        raise ValueError(f"cannot write {output}: reduce writes CSV or TSV")
    reducers = parse_steps(method)
    if not all(hasattr(reducer, "fit_resample") for reducer in reducers):
        raise ValueError(f"reduce takes only reducers, such as wilson+hart, not {method!r}")
    print_message = print_stderr if json or is_standard_output(output) else print_stdout
    data, reader = data_options.load_data_with_reader("train", jobs)
    data.print_summary(print_message)
    X, y, layout, _ = data.table

    features, labels, source_indices = reduce_table(reducers, X, y, standardize, seed, jobs)
    column_names = [name if isinstance(name, str) else f"column{name}" for name in X.columns]
    # The label keeps its position among the features. That of a named data set comes last.
    label_index, unused_indices = layout.label_index, layout.unused_indices
    output_label_index = (
        len(column_names)
        if label_index is None
        else label_index - sum(index < label_index for index in unused_indices)
    )
    column_names.insert(output_label_index, y.name if isinstance(y.name, str) else "label")
    if source_indices is not None and reader is not None and label_index is not None:
        columns = _read_source_rows(
            reader, label_index, set(unused_indices), source_indices, data_options.to_read_options()
        )
    else:
        columns = list(map(CategoricalColumn.from_array, features))
        columns.insert(output_label_index, CategoricalColumn.from_array(labels))
    _write_table(output, column_names, columns)

    n_prototypes = len(labels)
    reduction = 1 - n_prototypes / len(X)
    print_message(f"wrote {output}: {format_count(n_prototypes, 'row')}, {reduction:.1%} fewer")
    if json:
        summary = {"method": method, "output": str(output), "rows_kept": n_prototypes}
        print(format_json(data.get_summary() | summary))


def _read_source_rows(
    reader: TableReader,
    label_index: int,
    unused_indices: set[int],
    source_indices: NDArray[Any],
    options: ReadOptions,
) -> list[CategoricalColumn]:
    """Read the selected rows again as text, so that the output has the file's exact fields.

    `source_indices` index the labeled rows only, and give the order of the result. The columns in
    `unused_indices` are omitted.
    """
    # This module imports scikit-learn, and `ppcrs predict` must start without it.
    from ppcrs._data.sampling import isin_sorted

    (labels,) = reader.read_columns([], [label_index]).text_columns
    is_labeled = get_labeled_mask(normalize_labels(reader, label_index, labels, options))
    row_indices, order = np.unique(np.flatnonzero(is_labeled)[source_indices], return_inverse=True)
    column_indices = [
        index for index in range(len(reader.column_names)) if index not in unused_indices
    ]
    batches, row_offset = [], 0
    for batch, _ in reader.map_blocks(lambda parse_block: (parse_block([], column_indices), None)):
        n_rows = len(batch.numeric_values)
        batches.append(batch.take(isin_sorted(row_offset + np.arange(n_rows), row_indices)))
        row_offset += n_rows
    return [column.take(order) for column in RecordBatch.concatenate(batches).text_columns]


def _write_table(path: Path, column_names: list[str], columns: list[CategoricalColumn]) -> None:
    """Write `columns` atomically. The suffixes of `path` select CSV or TSV, and the compression."""

    def escape_column(column: CategoricalColumn) -> Any:
        codes, values = column
        return np.array([value and escape_csv_field(value) for value in values], object)[codes]

    suffixes = [suffix.lower() for suffix in path.suffixes]
    separator = "\t" if ".tsv" in suffixes else ","
    rows = [map(escape_csv_field, column_names), *zip(*map(escape_column, columns), strict=True)]
    compression: Any = (
        suffixes[-1][1:] if suffixes and suffixes[-1] in COMPRESSION_SUFFIXES else None
    )
    contents = "".join(separator.join(row) + "\n" for row in rows).encode()
    if compression:
        with xopen(buffer := io.BytesIO(), "wb", format=compression, threads=0) as file:
            file.write(contents)
        contents = buffer.getvalue()
    _native.write_atomically(path, [contents])
