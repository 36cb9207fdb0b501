"""Decompresses and decodes a file or standard input into blocks of complete lines in UTF-8."""

import codecs
import os
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from xopen import xopen

from ppcrs._io.options import ReadOptions
from ppcrs._utils.progress import ProgressCounter

STANDARD_INPUT = "-"
# The formats that xopen can write as well as read.
COMPRESSION_SUFFIXES = ".gz", ".bz2", ".xz", ".zst"
BLOCK_BYTES = 1 << 20
MAX_RECORD_BYTES = 1 << 24
_UNICODE_ENCODINGS = "utf-8", "utf-8-sig", "utf-16"
_LEGACY_ENCODINGS = (
    *(f"cp{page}" for page in (866, 874, 932, 949, *range(1250, 1258))),
    *("big5", "euc-jp", "gb18030", "koi8-r"),
)
# The encoding detector sees each word once. Digits, repeated fields and isolated symbols such as
# the pound sign mislead it.
_WORD = re.compile(rb"[@-{}-\xff]{3,}|[\x80-\xff]{2}")
# Below this confidence, the detector's answers for Western words are arbitrary.
_MIN_CONFIDENCE = 0.015
_MAX_EXCERPT_LENGTH = 30


def read_chunks(path: str) -> Generator[bytes]:
    """Yield the decompressed bytes of `path` in chunks of `BLOCK_BYTES`, and report progress."""
    with ExitStack() as stack:
        raw = (
            sys.stdin.buffer
            if path == STANDARD_INPUT
            else stack.enter_context(Path(path).open("rb"))
        )
        size = os.fstat(raw.fileno()).st_size if path != STANDARD_INPUT and raw.seekable() else 0
        progress, n_bytes_read = stack.enter_context(ProgressCounter("reading", size)), 0
        try:
            file = (
                _open_single_zip_member(raw, stack)
                if path.lower().endswith(".zip")
                else xopen(raw, "rb", threads=0)
            )
            while chunk := file.read(BLOCK_BYTES):
                if size:
                    progress.advance(raw.tell() - n_bytes_read)
                    n_bytes_read = raw.tell()
                yield chunk
        except MemoryError:
            raise
        # Each decompressor has its own exception types.
        except Exception as error:
            raise ValueError(f"cannot read {path}: {error}") from None


def _open_single_zip_member(raw: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """Open the only file in the archive `raw`. Directories and macOS metadata do not count."""
    from zipfile import ZipFile

    archive = stack.enter_context(ZipFile(raw))
    names = [
        name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"
    ]
    if len(names) != 1:
        raise ValueError(f"the archive has {len(names)} files, expected 1: extract the one to read")
    return stack.enter_context(archive.open(names[0]))


def iter_line_blocks(source: str, chunks: Iterator[bytes], options: ReadOptions) -> Iterator[bytes]:
    """Yield the text of `chunks` in UTF-8, as blocks that each end in a line feed.

    A byte order mark is removed. In a chunk with no line feed, carriage returns end the lines.
    """
    partial_line = b""
    for index, chunk in enumerate(_transcode_to_utf8(source, chunks, options)):
        chunk = chunk if index else chunk.removeprefix(codecs.BOM_UTF8)
        if b"\0" in chunk:
            raise _make_decoding_error(source, options.encoding, options)
        if b"\n" not in chunk:
            chunk = chunk.replace(b"\r", b"\n")
        if end := chunk.rfind(b"\n") + 1:
            yield partial_line + memoryview(chunk)[:end]
        partial_line = chunk[end:] if end else partial_line + chunk
        if len(partial_line) > MAX_RECORD_BYTES:
            raise ValueError(f"{source} has a line of over {MAX_RECORD_BYTES:,} bytes, the limit")
    if partial_line:
        yield partial_line + b"\n"


def _transcode_to_utf8(
    source: str, chunks: Iterator[bytes], options: ReadOptions
) -> Iterator[bytes]:
    """Decode `chunks` with `options.encoding`, or with that of the first non-ASCII chunk."""
    encoding, decoder = options.encoding, None
    try:
        for chunk in chunks:
            # ASCII is the same in every candidate, and tells the detector nothing.
            if not encoding and chunk.isascii():
                yield chunk
                continue
            if not encoding:
                # The chunk may end inside a character, so the rest of its last line is included.
                next_chunk = next(chunks, b"")
                encoding = _detect_encoding(source, chunk + next_chunk.partition(b"\n")[0], options)
                chunk += next_chunk
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            yield decoder.decode(chunk).encode()
        if decoder:
            decoder.decode(b"", final=True)
    except UnicodeError:
        raise _make_decoding_error(source, encoding, options) from None


def _detect_encoding(source: str, chunk: bytes, options: ReadOptions) -> str:
    """Return UTF-8, UTF-16 or cp1252, or raise ValueError if `chunk` looks like another code page.

    A table has too few words for the detection of any other code page to be trusted.
    """
    import chardet

    words = (word for word in dict.fromkeys(_WORD.findall(chunk)) if not word.isascii())
    sample = b"".join(word + b" " for word in words)
    result = chardet.detect(
        sample,
        include_encodings=(*_UNICODE_ENCODINGS, *_LEGACY_ENCODINGS),
        empty_input_encoding="cp1252",
        compat_names=False,
    )
    encoding = result["encoding"] or "cp1252"
    if encoding in _UNICODE_ENCODINGS:
        return encoding
    text = sample.decode(encoding, "replace")
    if text == sample.decode("cp1252", "replace") or result["confidence"] < _MIN_CONFIDENCE:
        return "cp1252"
    option = options.option_style.render("--encoding")
    raise ValueError(
        f"{source} is not UTF-8, and looks like {encoding}, in which it has the text "
        f"{text[:_MAX_EXCERPT_LENGTH].strip()!r}: set {option} to {encoding} if that is right, "
        "or else to the file's encoding, such as cp1252"
    )


def _make_decoding_error(source: str, encoding: str | None, options: ReadOptions) -> ValueError:
    """Return the error for bytes that are not text in `encoding`, which is None if unknown."""
    encodings = encoding or "UTF-8, UTF-16 or Windows-1252"
    hint = options.option_style.render("if it is in another, give --encoding")
    return ValueError(f"{source} is not text in {encodings}: {hint}")
