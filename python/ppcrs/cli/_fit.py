"""The `ppcrs fit` command."""

import math
import re
from fractions import Fraction
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

import ppcrs
from ppcrs._method_spec import parse_method, parse_value, set_default_seed
from ppcrs._utils.formatting import format_count, format_names, format_number
from ppcrs.cli._arguments import (
    JobsOption,
    JsonOption,
    SeedOption,
    check_output_path,
    is_standard_output,
)
from ppcrs.cli._data_options import DataOptions, add_data_options
from ppcrs.cli._output import format_json, print_stderr, print_stdout

_METHOD_HELP = (
    "compact (the default), learned, knn, ncn, ppc, ppc-cv, synthetic, or reducers joined by +, "
    "which may end in fld, nlc or nqc. Parameters follow a colon."
)


def _parse_byte_size(text: str) -> int:
    """Parse the value of `--max-bytes`. The suffixes k and m are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([km])i?)?b?", text.strip().lower())
    if not match:
        raise ValueError(f"--max-bytes must be a size such as 2000, 4k or 1.5m, not {text!r}")
    return int(Fraction(match[1]) * {"k": 2**10, "m": 2**20, None: 1}[match[2]])


def _make_classifier(
    method: str | None, max_bytes: str | None, store_rows: bool, ppc_params: dict[str, Any]
) -> tuple[str, Any]:
    """Return the method string and the unfitted classifier that the options select.

    `ppc_params` maps parameters of `PPCClassifier` to their options' values, or to None for an
    option that was not given. Any of them changes the default method from compact to ppc.
    """
    params = {name: value for name, value in ppc_params.items() if value is not None}
    method = method or ("ppc" if params and max_bytes is None else "compact")
    classifier = parse_method(method)
    if params and not isinstance(classifier, ppcrs.PPCClassifier):
        raise ValueError(f"--{next(iter(params)).replace('_', '-')} requires --method ppc")
    if max_bytes is not None:
        if not isinstance(classifier, ppcrs.CompactClassifier):
            raise ValueError("--max-bytes requires --method compact")
        params["max_bytes"] = _parse_byte_size(max_bytes)
    if store_rows:
        if not isinstance(classifier, ppcrs.CompactClassifier):
            raise ValueError("--store-rows requires --method compact")
        params["store_rows"] = True
    if "levels" in params:
        params["levels"] = parse_value(params["levels"])
    return method, classifier.set_params(**params)


@add_data_options
def fit(
    data_options: DataOptions,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    method: Annotated[str | None, typer.Option(metavar="M", help=_METHOD_HELP)] = None,
    max_bytes: Annotated[
        str | None, typer.Option(metavar="N", help="compact: maximum file size, such as 4k.")
    ] = None,
    store_rows: Annotated[
        bool, typer.Option("--store-rows", help="compact: allow a model that holds training rows.")
    ] = False,
    n_estimators: Annotated[
        int | None, typer.Option(help="ppc: number of components. By default, 33.")
    ] = None,
    n_blocks: Annotated[
        int | None, typer.Option(help="ppc: number of feature blocks. By default, 1.")
    ] = None,
    levels: Annotated[
        str | None, typer.Option(help="ppc: quantization levels: auto, paper, none, or 2 to 16.")
    ] = None,
    fusion: Annotated[
        str | None, typer.Option(help="ppc: how the components are combined: sum or vote.")
    ] = None,
    seed: SeedOption = 0,
    holdout: Annotated[
        bool,
        typer.Option(
            help="Measure accuracy on held-out rows. In memory this takes a second fit. With "
            "--passes the saved model is fitted without those rows."
        ),
    ] = True,
    passes: Annotated[
        bool | None,
        typer.Option(
            "--passes/--in-memory",
            help="Whether to fit out of core, in several passes over the file. By default, if the "
            "file is over 128 MB.",
        ),
    ] = None,
    jobs: JobsOption = None,
    json: JsonOption = False,
) -> None:
    """Fit a model on a file, or on a named set's training rows, and save it.

    \b
    Examples:
      ppcrs fit digits --max-bytes 4k -o digits.ppcrs
      ppcrs fit plants.xlsx --label species --ignore note -o plants.ppcrs
      ppcrs fit digits --method knn:n_neighbors=3 -o digits.ppcrs
      ppcrs fit digits --method wilson+lvq:n_prototypes=50+fld -o digits.ppcrs
    """
    # These imports are deferred, because `ppcrs predict` must start without scikit-learn.
    from ppcrs._columns.time_order import describe_time_order
    from ppcrs._pipeline.training import Score
    from ppcrs.cli import _fit_sources

    check_output_path(output, data_options.data)
    ppc_params = {
        "n_estimators": n_estimators,
        "n_blocks": n_blocks,
        "levels": levels,
        "fusion": fusion,
    }
    method, classifier = _make_classifier(method, max_bytes, store_rows, ppc_params)
    set_default_seed(classifier, seed).set_params(n_jobs=jobs)
    print_message = print_stderr if json or is_standard_output(output) else print_stdout
    is_out_of_core = _fit_sources.should_fit_out_of_core(data_options, classifier, passes)
    source = (
        _fit_sources.LargeFileSource(data_options, holdout, seed, jobs)
        if is_out_of_core
        else _fit_sources.InMemorySource(data_options, holdout, seed, jobs)
    )
    source.data.print_summary(print_message)

    start_time = perf_counter()
    model = source.fit_model(classifier)
    fit_seconds = perf_counter() - start_time
    model.save(output)
    print_message(
        f"fitted {method} in {fit_seconds:.2f} s; wrote {output} ({model.nbytes:,} bytes)"
    )
    X = source.data.table.X
    if unused_names := [
        X.columns[model.column_indices_[index]]
        for index, categories in (model.categories_ or {}).items()
        if not categories
    ]:
        print_stderr(
            f"the model does not use {format_names(unused_names)}: no category is informative"
        )

    if score := source.score_model(classifier, model):
        rows_text = format_count(score.held_out_rows, "row")
        if score.time_column is not None:
            rows_text += f", {describe_time_order(score.time_column)}"
        elif is_out_of_core:
            rows_text += ", which were excluded from training"
        print_message(
            f"held-out accuracy {score.accuracy:.2%} (balanced {score.balanced_accuracy:.2%}) "
            f"on {rows_text}"
        )
    elif holdout:
        print_message(
            "held-out accuracy is not measured: there are too few rows for a hold-out set"
        )
    batch_us, single_row_us = _fit_sources.measure_model_latency(model, X)
    print_message(
        f"predicts a row in {format_number(batch_us)} microseconds in a batch, and "
        f"{format_number(single_row_us)} alone"
    )
    if json:
        summary = source.data.get_summary() | (score or Score(math.nan, math.nan, 0))._asdict()
        summary |= {
            "method": method,
            "model": str(output),
            "bytes": model.nbytes,
            "fit_seconds": fit_seconds,
            "predict_us": batch_us,
            "single_row_us": single_row_us,
        }
        print(format_json(summary))
