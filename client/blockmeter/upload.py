"""Turns what a user submits into a request body that can be sent more than once."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, cast

import msgspec

from blockmeter_schemas.errors import InputError

PIECE_BYTES = 256 * 1024
BLOCKS_PER_PIECE = 1000

Block = str | bytes | Mapping[str, object]
Blocks = str | os.PathLike[str] | IO[bytes] | Iterable[Block]


class Upload(NamedTuple):
    body: Iterable[bytes]  # each iteration starts from the first byte
    name: str | None


@contextmanager
def opened(blocks: Blocks) -> Iterator[Upload]:
    with ExitStack() as files:
        name = None
        if isinstance(blocks, str | os.PathLike):
            path = Path(blocks)
            name = os.fsencode(path.name).decode(errors="replace")
            try:
                blocks = files.enter_context(path.open("rb"))
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        if isinstance(blocks, io.TextIOBase):
            pieces: Iterator[bytes] = map(str.encode, iter(partial(blocks.read, PIECE_BYTES), ""))
        elif not hasattr(blocks, "read"):
            pieces = _json_lines(blocks)
        elif (file := cast(IO[bytes], blocks)).seekable():
            yield Upload(_Rewound(file), name)
            return
        else:
            pieces = iter(partial(file.read, PIECE_BYTES), b"")
        yield Upload(_Recorded(pieces, files.enter_context(tempfile.TemporaryFile())), name)


class _Rewound:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._start = file.tell()

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(self._start)
        yield from iter(partial(self._file.read, PIECE_BYTES), b"")


class _Recorded:
    """A source that can be read only once. What it gave is kept on disk for the next attempt."""

    def __init__(self, pieces: Iterator[bytes], record: IO[bytes]) -> None:
        self._pieces = pieces
        self._record = record

    def __iter__(self) -> Iterator[bytes]:
        self._record.seek(0)
        yield from iter(partial(self._record.read, PIECE_BYTES), b"")
        for piece in self._pieces:
            self._record.write(piece)
            yield piece


def _json_lines(blocks: Iterable[Block]) -> Iterator[bytes]:
    if isinstance(blocks, bytes | bytearray | Mapping):
        raise TypeError("Submit a path, a file or an iterable of blocks; put a single block in a list.")
    encoder = msgspec.json.Encoder(enc_hook=str)
    rows = map(_row, blocks)
    while batch := list(islice(rows, BLOCKS_PER_PIECE)):
        yield encoder.encode_lines(batch)


def _row(block: Block) -> dict[str, object]:
    fields = block if isinstance(block, Mapping) else {"hex": block}
    return {name: cell.hex() if isinstance(cell, bytes | bytearray) else cell for name, cell in fields.items()}
