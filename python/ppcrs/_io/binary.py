"""Reads data frames and `.npz` files, and has the helpers that the binary formats share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import IO, Any

import numpy as np

from ppcrs._columns.array_reader import ArrayReader, parse_table
from ppcrs._columns.option_style import OptionStyle
from ppcrs._columns.reader import VALUES_PER_BLOCK, BatchParser, TableReader
from ppcrs._io.options import ReadOptions
from ppcrs._utils.formatting import format_names

# A path, or the content of a file that was decompressed or read from standard input.
File = str | IO[bytes]


def import_optional(module: str, extra: str, source: str) -> Any:
    """Import `module`, or raise an ImportError that names the ppcrs `extra` that `source` needs."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise ImportError(
            f"{source} needs {package}, which comes with ppcrs's extra [{extra}]"
        ) from None


@contextmanager
def wrap_read_errors(source: str, format_name: str) -> Iterator[None]:
    """Convert any exception but MemoryError to a ValueError that names `source` and its format."""
    try:
        yield
    except MemoryError:
        raise
    # Each library has its own exception types.
    except Exception as error:
        raise ValueError(f"{source} cannot be read as {format_name}: {error}") from None


class DataFrameReader(TableReader):
    """Reads pandas frames as blocks. The first frame determines the column types.

    Each call of `read_frames` must yield the same rows, in order.
    """

    def __init__(
        self, source: str, read_frames: Callable[[], Iterable[Any]], option_style: OptionStyle
    ) -> None:
        if (first_frame := next(iter(read_frames()), None)) is None or first_frame.empty:
            raise ValueError(f"{source} has no rows of data")
        first_reader = ArrayReader(first_frame)
        super().__init__(source, first_reader.column_names, option_style)
        first_reader.read_column_types()
        self.copy_column_types(first_reader)
        self._read_frames = read_frames

    def iter_blocks(self) -> Iterator[BatchParser]:
        return (partial(parse_table, frame) for frame in self._read_frames())


def open_npz(source: str, file: File, options: ReadOptions) -> TableReader:
    """Open an archive with a 2D array of features and perhaps an array of labels."""
    import pandas as pd

    with wrap_read_errors(source, "an .npz file"), np.load(file, allow_pickle=False) as archive:
        arrays = {name.lower(): array for name, array in archive.items()}

    def select_array(n_dimensions: int, *names: str) -> Any:
        """Return the first array with one of `names`, or else the only one with `n_dimensions`."""
        named = [arrays[name] for name in names if name in arrays]
        matches = named[:1] or [array for array in arrays.values() if array.ndim == n_dimensions]
        if len(matches) > 1 or (n_dimensions == 2 and [array.ndim for array in matches] != [2]):
            raise ValueError(
                f"{source} must hold a 2D array X and labels y, but has "
                f"{format_names(list(arrays))}"
            )
        return matches[0] if matches else None

    frame = pd.DataFrame(select_array(2, "x", "data"))
    labels = select_array(1, "y", "label", "labels", "target")
    if labels is not None:
        if labels.size != len(frame):
            raise ValueError(f"{source} has {len(frame)} rows, but {labels.size} labels")
        frame[frame.shape[1]] = labels.ravel()
    rows_per_block = 1 + VALUES_PER_BLOCK // max(frame.shape[1], 1)

    def read_frames() -> Iterator[Any]:
        starts = range(0, len(frame), rows_per_block)
        return (frame[start : start + rows_per_block] for start in starts)

    reader = DataFrameReader(source, read_frames, options.option_style)
    reader.label_index = None if labels is None else frame.shape[1] - 1
    return reader
