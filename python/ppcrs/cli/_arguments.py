"""Arguments and options that several commands share, and checks of the output path."""

import os
from pathlib import Path
from typing import Annotated

import typer

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
JobsOption = Annotated[
    int | None, typer.Option(metavar="N", help="Number of threads. By default, all cores.")
]
CacheOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Cache results in this directory, and resume from them."),
]
SeedOption = Annotated[int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Random seed.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")]


def is_standard_output(path: Path) -> bool:
    """Return whether `path` is the same file as stdout, as /dev/stdout is.

    A command that writes its output file there must print its messages to stderr.
    """
    try:
        return os.path.samestat(path.stat(), os.fstat(1)) and not path.samefile(os.devnull)
    except OSError:
        return False


def check_output_path(output_path: Path, *input_paths: str | Path) -> None:
    """Raise `ValueError` if `output_path` cannot be a file, or is one of `input_paths`.

    Commands call this first, so that they fail before any long computation.
    """
    if str(output_path) == "-":
        raise ValueError("this command writes to a file, not to standard output")
    if output_path.is_dir():
        raise ValueError(f"cannot write {output_path}: it is a directory")
    if not output_path.parent.is_dir():
        raise ValueError(f"cannot write {output_path}: there is no directory {output_path.parent}")
    for input_path in map(Path, input_paths):
        if output_path.is_file() and input_path.is_file() and output_path.samefile(input_path):
            raise ValueError(f"the output would replace the input {input_path}")
