"""The `ppcrs reproduce` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ppcrs.cli._arguments import CacheOption, check_output_path


class Publication(StrEnum):
    PAPER = "paper"
    THESIS = "thesis"


def reproduce(
    publication: Annotated[Publication, typer.Argument(case_sensitive=False)],
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="thesis: also plot the results to this file.")
    ] = None,
    cache: CacheOption = None,
) -> None:
    """Run the experiments of the PPC paper (2004) or of the thesis on condensing (2007).

    Unavailable data sets are reported and skipped. Set the environment variable PPCRS_DATA to a
    directory that holds them.

    \b
    Examples:
      ppcrs reproduce paper
      ppcrs reproduce thesis --plot thesis.png
    """
    from ppcrs.evaluation.report.availability import check_can_plot
    from ppcrs.evaluation.reproductions import paper, thesis

    if publication is Publication.PAPER and (plot or cache):
        raise ValueError("--plot and --cache apply only to ppcrs reproduce thesis")
    if plot is not None:
        check_output_path(plot)
        check_can_plot()
    sections = (
        paper.run_experiments()
        if publication is Publication.PAPER
        else thesis.run_experiments(cache, plot)
    )
    for section in sections:
        print(section, end="\n\n", flush=True)
