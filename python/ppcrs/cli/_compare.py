"""The `ppcrs compare` command."""

from pathlib import Path
from typing import Annotated

import typer

import ppcrs
from ppcrs.cli._arguments import CacheOption, JsonOption, SeedOption, check_output_path
from ppcrs.cli._data_options import DataOptions, add_data_options
from ppcrs.cli._output import format_json, print_stderr


@add_data_options
def compare(
    data_options: DataOptions,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="M", help="A method, as in fit. May be repeated. By default, the main methods."
        ),
    ] = None,
    cv: Annotated[int, typer.Option(metavar="N", help="Number of folds.")] = 5,
    report: Annotated[
        Path | None, typer.Option(metavar="HTML", help="Also write a report to this file.")
    ] = None,
    cache: CacheOption = None,
    seed: SeedOption = 0,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Number of fits to run in parallel.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Cross-validate search structures, reducers and compact models, and recommend one.

    \b
    Examples:
      ppcrs compare digits --report digits.html
      ppcrs compare plants.csv --label species --method wilson+hart --method ppc
    """
    if report is not None:
        check_output_path(report, data_options.data)
    data = data_options.load_data(None, jobs)
    data.print_summary(print_stderr)
    comparison = ppcrs.compare(
        data.table.X,
        data.table.y,
        method or None,
        cv,
        curves=report is not None,
        cache=cache,
        random_state=seed,
        n_jobs=jobs,
    )
    comparison.dataset.name = Path(data_options.data).name
    comparison.dataset.cli_arguments = data_options.to_cli_arguments()
    if json:
        summary = {
            "baseline": comparison.baseline,
            "time_column": comparison.time_column,
            "recommendation": comparison.recommendation,
            "command": comparison.command,
            "table": comparison.table.reset_index().to_dict("records"),
        }
        print(format_json(data.get_summary() | summary))
    else:
        print(comparison, flush=True)
    if report is not None:
        comparison.to_html(report)
    if "ok" not in set(comparison.table["status"].drop(comparison.baseline)):
        raise ValueError("no method could be compared with the baseline")
