"""Reads Weka's ARFF and KEEL's variant of it: declarations, followed by delimited text."""

import re
from collections.abc import Iterator
from itertools import chain

from ppcrs._io.date_patterns import translate_date_pattern
from ppcrs._io.dialect import CsvReader, Dialect
from ppcrs._io.label_column import declare_labels
from ppcrs._io.options import ReadOptions

# Matches the start of an ARFF file.
START_PATTERN = re.compile(rb"\s*(%.*\n\s*)*+@relation\b", re.IGNORECASE)

_DATA_LINE = re.compile(rb"^[ \t]*@data\b.*\n", re.IGNORECASE | re.MULTILINE)
_QUOTED = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
# The groups are the name, the values of a nominal attribute, any other type, and a date pattern.
_ATTRIBUTE = (
    rf"(?im)^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)\s*"
    rf"(?:\{{((?:(?<![^\s,{{])(?:{_QUOTED})|[^}}])*+)\}}|(\w*)[ \t]*({_QUOTED}|[^%\r\n]*))"
)
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}
_DEFAULT_DATE_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"


def open_arff(source: str, blocks: Iterator[bytes], options: ReadOptions) -> CsvReader:
    """Parse the declarations at the start of `blocks`, and return a reader for the data rows."""
    head, data_line = b"", None
    for block in blocks:
        if data_line := _DATA_LINE.search(block):
            break
        head += block
    if data_line is None:
        raise ValueError(f"{source} has no @data line")
    declarations, data = (head + block[: data_line.end()]).decode(), block[data_line.end() :]
    if re.search(rb"^\s*\{", data, re.MULTILINE):
        raise ValueError(
            f"{source} is sparse ARFF, which cannot be read: save it dense, or as LIBSVM"
        )
    if re.search(rb"^[^%\n]*,[ \t]*\{[\d.]+\}\s*$", data, re.MULTILINE):
        raise ValueError(f"{source} has ARFF instance weights, which are not supported")
    attributes = re.findall(_ATTRIBUTE, declarations)
    names = [_unquote(name) for name, *_ in attributes]
    if not names:
        raise ValueError(f"{source} declares no @attribute")

    separator = options.sep or next((char for char in ",\t" if char.encode() in data), " ")
    dialect = Dialect(separator, decimal=options.decimal or ".", is_arff=True)
    data_blocks, first_line_number = chain([data], blocks), declarations.count("\n") + 1
    reader = CsvReader(source, names, dialect, data_blocks, first_line_number, options.option_style)
    declared_values, date_formats = {}, {}
    for index, (_, nominal_values, type_name, date_pattern) in enumerate(attributes):
        location = f"{source}, {reader.describe_column(index)}"
        match type_name.lower():
            case "":
                declared_values[index] = _split_list(nominal_values)
                reader.categorical_indices.add(index)
            case "string":
                reader.categorical_indices.add(index)
            case "date":
                pattern = _unquote(date_pattern) or _DEFAULT_DATE_PATTERN
                try:
                    date_formats[index] = translate_date_pattern(pattern)
                except ValueError as error:
                    raise ValueError(f"{location}: {error}") from None
            case "relational":
                raise ValueError(f"{location}: relational ARFF attributes are not supported")
    reader.declared_values, reader.date_formats = declared_values, date_formats

    input_indices, output_indices = (
        _find_keel_columns(reader, declarations, keyword) for keyword in ("input", "output")
    )
    if input_indices:
        non_input_indices = [index for index in range(len(names)) if index not in input_indices]
        output_indices = output_indices or non_input_indices[-1:]
        reader.unused_indices = set(non_input_indices) - set(output_indices)
    declare_labels(reader, output_indices, options)
    return reader


def _unquote(token: str) -> str:
    """Strip `token`. If it is quoted, remove the quotes and resolve its backslash escapes."""
    token = token.strip()
    if not re.fullmatch(_QUOTED, token):
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1]).strip()


def _split_list(text: str) -> list[str]:
    """Return the items of a comma-separated list, without quotes and comments."""
    tokens = re.findall(rf"%.*|({_QUOTED}|[^\s,%][^,%\n]*)", text)
    return [_unquote(token) for token in tokens if token]


def _find_keel_columns(reader: CsvReader, declarations: str, keyword: str) -> list[int]:
    """Return the indices of the attributes that KEEL's @inputs or @outputs lines list.

    `keyword` is "input" or "output".
    """
    column_indices = []
    for line in re.findall(
        rf"(?im)^[ \t]*@{keyword}s?[ \t]+((?:.*,[ \t\r]*\n(?!\s*@))*.*)", declarations
    ):
        for item in _split_list(line):
            # Some files separate the names by spaces.
            for name in item.split() if reader.find_column(item) is None else [item]:
                if (column_index := reader.find_column(name)) is None:
                    raise ValueError(
                        f"@{keyword}s of {reader.source} lists {item!r}, which is not an @attribute"
                    )
                column_indices.append(column_index)
    return column_indices
