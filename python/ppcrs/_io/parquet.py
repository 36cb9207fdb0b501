"""Reads Parquet files, and directories of them such as a partitioned data set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ppcrs._columns.reader import VALUES_PER_BLOCK, TableReader
from ppcrs._io.binary import DataFrameReader, File, import_optional, wrap_read_errors
from ppcrs._io.options import ReadOptions

SUFFIXES = ".parquet", ".pq"


def is_parquet_directory(path: Path) -> bool:
    return path.is_dir() and any(file.suffix.lower() in SUFFIXES for file in path.rglob("*"))


def open_parquet(source: str, file: File, options: ReadOptions) -> TableReader:
    """Open a file or a directory. Each pass reads it again, one record batch at a time."""
    parquet = import_optional("pyarrow.parquet", "parquet", source)
    is_directory = isinstance(file, str) and Path(file).is_dir()

    def read_frames() -> Iterator[Any]:
        with wrap_read_errors(source, "Parquet"):
            yield from (_read_directory if is_directory else _read_file)(parquet, file)

    return DataFrameReader(source, read_frames, options.option_style)


def count_values(path: Path) -> int:
    """Return rows times columns from the metadata, without decompressing any column."""
    parquet = import_optional("pyarrow.parquet", "parquet", str(path))
    with wrap_read_errors(str(path), "Parquet"):
        dataset = parquet.ParquetDataset(path)
        n_rows = sum(fragment.count_rows() for fragment in dataset.fragments)
        return int(n_rows) * len(dataset.schema)


def _read_file(parquet: Any, file: File) -> Iterator[Any]:
    """Yield the rows of `file` as pandas frames. `parquet` is the module `pyarrow.parquet`."""
    import pandas as pd

    with parquet.ParquetFile(file, pre_buffer=False) as parquet_file:
        # A RangeIndex is stored in the metadata alone, and pyarrow does not split it into batches.
        match (parquet_file.schema_arrow.pandas_metadata or {}).get("index_columns"):
            case [{"kind": "range", "name": name, "start": start, "stop": stop, "step": step}]:
                index = pd.RangeIndex(start, stop, step, name=name)
            case _:
                index = pd.RangeIndex(0)
        has_range_index, offset = len(index) == parquet_file.metadata.num_rows, 0
        for batch in parquet_file.iter_batches(
            1 + VALUES_PER_BLOCK // len(parquet_file.schema_arrow)
        ):
            frame = _convert_batch(batch)
            if has_range_index:
                frame.index = index[offset : offset + len(frame)]
            offset += len(frame)
            yield _reset_named_index(frame)


def _read_directory(parquet: Any, directory: File) -> Iterator[Any]:
    """Yield the rows of all the files in `directory` as pandas frames, with partition keys."""
    dataset = parquet.ParquetDataset(directory, pre_buffer=False)
    schema = dataset.schema
    metadata = schema.pandas_metadata or {}
    # pyarrow appends the partition keys, which would make one of them the default label.
    original_order = [column["field_name"] for column in metadata.get("columns", [])]
    columns = original_order if sorted(original_order) == sorted(schema.names) else schema.names
    # A RangeIndex describes the rows of one file at most.
    has_stored_index = all(isinstance(level, str) for level in metadata.get("index_columns", []))
    for fragment in dataset.fragments:
        for batch in fragment.to_batches(
            schema, columns, batch_size=1 + VALUES_PER_BLOCK // len(schema), batch_readahead=1
        ):
            if batch.num_rows:
                frame = _convert_batch(batch)
                yield _reset_named_index(frame) if has_stored_index else frame


def _convert_batch(batch: Any) -> Any:
    """Convert a pyarrow `batch` to a pandas frame.

    Integers with nulls get a nullable dtype, because float64 would round those over 2**53.
    """
    import pandas as pd
    import pyarrow as pa

    nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    dtype_of_arrow_type = {
        column.type: nullable_dtypes[column.type]
        for column in batch.columns
        if column.null_count and column.type in nullable_dtypes
    }
    return batch.to_pandas(types_mapper=dtype_of_arrow_type.get)


def _reset_named_index(frame: Any) -> Any:
    """Move each named index level to the first columns, unless a column already has its name."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame
