"""The `ppcrs` command: registers the subcommands and turns exceptions into exit codes."""

import atexit
import gc
import sys
import warnings
from io import TextIOWrapper
from typing import Annotated

import typer

from ppcrs import __version__
from ppcrs.cli._compare import compare
from ppcrs.cli._fit import fit
from ppcrs.cli._inspect import inspect
from ppcrs.cli._output import print_stderr
from ppcrs.cli._predict import predict
from ppcrs.cli._reduce import reduce
from ppcrs.cli._reproduce import reproduce

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# Typer takes a subcommand's name, option names and help from its function's name, parameter names
# and docstring.
for command in (fit, predict, compare, reduce, inspect, reproduce):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"ppcrs {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Small, fast nearest-neighbour classifiers.

    \b
    Examples:
      ppcrs compare plants.csv
      ppcrs fit plants.csv -o plants.ppcrs
      ppcrs predict plants.ppcrs new.csv
    """


def main() -> None:
    """Run the command in `sys.argv` and exit. Each warning or error is one line on stderr."""
    # Garbage collection at interpreter exit would take a fifth of a short command's run time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_stderr(f"warning: {message}")
            exit_code = app(sys.argv[1:] or ["--help"], prog_name="ppcrs", standalone_mode=False)
    except Exception as error:
        print_stderr(f"error: {' '.join(_describe_error(error).splitlines())}")
        exit_code = getattr(error, "exit_code", 1)
    sys.exit(exit_code or 0)


def _describe_error(error: Exception) -> str:
    """Return the message for `error`. Only an unexpected exception is prefixed with its type."""
    match error:
        case typer.TyperException():
            return f"{getattr(error, 'format_message', error.__str__)()} See --help."
        case OSError(filename=str() as filename, strerror=reason):
            return f"{filename}: {reason}"
        case MemoryError():
            return f"out of memory. {error}"
        case ImportError() | OSError() | ValueError():
            return str(error)
    return f"{type(error).__name__}: {error}"
