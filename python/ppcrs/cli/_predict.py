"""The `ppcrs predict` command. Predicting a text file must not import scikit-learn or pandas."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import ppcrs
from ppcrs import _native
from ppcrs._columns.option_style import OptionStyle
from ppcrs._columns.reader import TableReader
from ppcrs._io.binary import DataFrameReader
from ppcrs._io.formats import open_reader
from ppcrs.cli._arguments import JobsOption, JsonOption, ModelArgument, check_output_path
from ppcrs.cli._column_matching import match_columns
from ppcrs.cli._data_options import DataOptions, add_data_options
from ppcrs.cli._output import format_json
from ppcrs.cli._prediction_stream import OutputFormat, PredictionStream


@add_data_options
def predict(
    model_path: ModelArgument,
    data_options: DataOptions,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="CSV", help="The file to write. By default, standard output."
        ),
    ] = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    id_column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL",
            help="A column to copy to the output, before the prediction. May be repeated.",
        ),
    ] = None,
    allow_unknown_categories: Annotated[
        bool,
        typer.Option(
            "--allow-unknown-categories", help="Predict even if many categories are unknown."
        ),
    ] = False,
    jobs: JobsOption = None,
    json: JsonOption = False,
) -> None:
    """Label a file's rows, or a named set's test rows. Reports accuracy if they have labels.

    \b
    Examples:
      ppcrs predict digits.ppcrs digits
      ppcrs predict plants.ppcrs new.csv.gz --proba -o labelled.csv
      ppcrs predict plants.ppcrs plants.csv --id-column species
      cat new.csv | ppcrs predict plants.ppcrs -
    """
    output = None if str(output) == "-" else output
    if output is not None:
        check_output_path(output, data_options.data, model_path)
    model = ppcrs.load(model_path)
    model.n_jobs = jobs
    options = data_options.to_read_options(
        n_jobs=jobs,
        id_columns=id_column or (),
        feature_names=model._core.feature_names,
        n_features=model._core.table_width,
    )
    reader = (
        _open_test_split(data_options.data)
        if data_options.is_named_dataset()
        else open_reader(data_options.data, options)
    )
    id_indices = list(dict.fromkeys(map(reader.resolve_column, options.id_columns)))
    make_format = OutputFormat.for_json if json and output is None else OutputFormat.for_csv
    output_format = make_format(model, proba, list(map(reader.get_column_name, id_indices)))
    mapping = match_columns(reader, model, options, id_indices)
    keep_indices = set(map(reader.resolve_column, options.keep))
    for index in sorted(keep_indices - {*mapping.feature_indices, *id_indices}):
        reader.notes.append(
            f"to copy {reader.describe_column(index)} to the output, give --id-column"
        )
    stream = PredictionStream(
        model, reader, mapping, output_format, id_indices, allow_unknown_categories
    )
    if output is None:
        sys.stdout.buffer.writelines(stream.iter_chunks())
        sys.stdout.flush()
    else:
        _native.write_atomically(output, stream.iter_chunks())
    if json:
        summary = format_json(stream.get_summary())
        # Without an output file, stdout has an unclosed array of predictions in an unclosed object.
        # The summary's entries continue that object.
        print(summary if output else "], " + summary[1:])
    stream.print_summary()


def _open_test_split(dataset_name: str) -> TableReader:
    X, y = ppcrs.datasets.load(dataset_name, "test", as_frame=True)
    return DataFrameReader(dataset_name, lambda: [X.assign(label=y)], OptionStyle.FLAG)
