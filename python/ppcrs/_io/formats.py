"""Detects the format of a file, and opens the reader for that format."""

import io
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import accumulate, chain
from os import PathLike, fspath
from pathlib import Path
from typing import NamedTuple

from ppcrs._columns.reader import BatchParser, TableReader
from ppcrs._io import arff, binary, excel, libsvm, parquet, stream
from ppcrs._io.delimited import open_delimited
from ppcrs._io.dialect import CsvReader
from ppcrs._io.options import ReadOptions

_OPENER_OF_SUFFIX = {
    ".npz": binary.open_npz,
    **dict.fromkeys(parquet.SUFFIXES, parquet.open_parquet),
    **dict.fromkeys(excel.SUFFIXES, excel.open_excel),
}
# The size that a Parquet value is assumed to have as text.
_BYTES_PER_VALUE = 8


def _get_binary_opener(path: Path) -> Callable[[str, binary.File, ReadOptions], TableReader] | None:
    """Return the function that opens `path`, or None if only its content can show its format."""
    if parquet.is_parquet_directory(path):
        return parquet.open_parquet
    return _OPENER_OF_SUFFIX.get(path.suffix.lower())


def has_binary_suffix(path: Path) -> bool:
    return path.suffix.lower() in _OPENER_OF_SUFFIX


def is_streamable(path: Path) -> bool:
    """Return whether `path` can be read repeatedly, one block at a time."""
    if path.is_file():
        return _get_binary_opener(path) in (None, parquet.open_parquet)
    return parquet.is_parquet_directory(path)


def exceeds_size(path: Path, max_bytes: int) -> bool:
    """Return whether the decompressed table at a streamable `path` is larger than `max_bytes`.

    Text is decompressed up to `max_bytes` and discarded: gzip records its size only modulo 2**32.
    """
    if _get_binary_opener(path):
        return parquet.count_values(path) * _BYTES_PER_VALUE > max_bytes
    if path.stat().st_size > max_bytes:
        return True
    with closing(stream.read_chunks(str(path))) as chunks:
        return any(size > max_bytes for size in accumulate(map(len, chunks)))


def open_reader(path: str | PathLike[str], options: ReadOptions) -> TableReader:
    """Open `path` in any supported format, and apply the column options to its reader."""
    path = fspath(path)
    source = "standard input" if path == stream.STANDARD_INPUT else path
    reader = _open_by_format(source, path, options)
    reader.n_jobs = options.n_jobs
    reader.categorical_indices |= set(map(reader.resolve_column, options.categorical))
    reader.keep_indices |= set(map(reader.resolve_column, [*options.keep, *options.categorical]))
    reader.na_values = [*reader.na_values, *options.na_values]
    reader.date_format = options.date_format or ""
    return reader


def open_for_passes(path: str, options: ReadOptions) -> Iterator[TableReader]:
    """Yield a reader for each pass over `path`, without end.

    A pass exhausts a `CsvReader`, so that is opened again. Any other reader is reused. Raises
    ValueError if the file changes between the first pass and the end of the last.
    """
    version = _get_file_versions(Path(path))

    def check_unchanged() -> None:
        if _get_file_versions(Path(path)) != version:
            raise ValueError(
                f"{path} changed while it was being read in passes: fit a copy that does not change"
            )

    def open_checked_reader() -> TableReader:
        reader = open_reader(path, options)
        iter_blocks = reader.iter_blocks

        def iter_checked_blocks() -> Iterator[BatchParser]:
            yield from iter_blocks()
            check_unchanged()

        reader.iter_blocks = iter_checked_blocks  # type: ignore[method-assign]
        return reader

    reader = open_checked_reader()
    while True:
        yield reader
        check_unchanged()
        if isinstance(reader, CsvReader):
            reader = open_checked_reader()


class _FileVersion(NamedTuple):
    inode: int
    size: int
    mtime_ns: int
    # The change time detects a writer that restores the modification time.
    ctime_ns: int


def _get_file_versions(path: Path) -> list[_FileVersion]:
    """Return a value that changes if any file at `path` is written, replaced, added or deleted."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [
        _FileVersion(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for status in (file.stat() for file in files if file.is_file())
    ]


def _open_by_format(source: str, path: str, options: ReadOptions) -> TableReader:
    """Open `path` in the format of its suffix, or else in that of its first bytes."""
    opener = None if path == stream.STANDARD_INPUT else _get_binary_opener(Path(path))
    if options.sheet is not None and opener is not excel.open_excel:
        option = options.option_style.render("--sheet")
        raise ValueError(f"{option} is {options.sheet!r}, but {source} is not a workbook")
    if opener:
        # A missing file raises FileNotFoundError here, and not the error of the format's library.
        Path(path).stat()
        return opener(source, path, options)
    chunks = stream.read_chunks(path)
    first_chunk = next(chunks, b"")
    if first_chunk.startswith(b"PAR1") and b"\0" in first_chunk:
        return parquet.open_parquet(source, io.BytesIO(b"".join([first_chunk, *chunks])), options)
    blocks = stream.iter_line_blocks(source, chain([first_chunk], chunks), options)
    first_block = next(blocks, b"")
    blocks = chain([first_block], blocks)
    if arff.START_PATTERN.match(first_block):
        return arff.open_arff(source, blocks, options)
    if options.sep is None and libsvm.START_PATTERN.match(first_block):
        return libsvm.LibsvmReader(source, blocks, options)
    return open_delimited(source, blocks, options)
