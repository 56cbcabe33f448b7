"""Sums the cycles of blocks by function."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from blockmeter_schemas.errors import InputError, LimitError
from blockmeter_schemas.formats.reading import ReadOptions, read_rows
from blockmeter_schemas.formats.spelling import normalise_hex
from blockmeter_schemas.rows import Result, Row
from blockmeter_service.comparison.columns import find_column, number_column, numbers
from blockmeter_workers.x86.extract import PlacedBlock

MAX_FREQUENCIES = 5_000_000

_USUAL = ("frequency", "freq", "weight", "executions", "samples", "count")


class Frequencies(NamedTuple):
    by: str  # the field of a PlacedBlock that the file's rows name
    weights: Mapping[str, float]
    unreadable: int  # rows

    def key(self, block: PlacedBlock) -> str:
        return _key(self.by, f"{block.address:x}" if self.by == "address" else getattr(block, self.by))


class FunctionCost(Struct):
    function: str
    address: int
    cycles: float = 0  # of the blocks that were measured, weighted
    blocks: int = 0
    adapted: int = 0
    failed: int = 0
    bytes: int = 0
    unmeasured: float = 0  # the share of the bytes that is in failed blocks


def read_frequencies(path: Path, column: str | None) -> Frequencies:
    try:
        by, rows = _keyed_rows(path)
        if len(rows) > MAX_FREQUENCIES:
            raise LimitError(f"There are more than the limit of {MAX_FREQUENCIES:,} rows.")
        column = number_column([row.columns for row in rows[:1000]], column, _USUAL, "--frequency-column")
        values = numbers([row.columns.get(column, "") for row in rows]).tolist()
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    weights: dict[str, float] = {}
    unreadable = 0
    for row, value in zip(rows, values, strict=True):
        if 0 <= value < 1e30:
            key = _key(by, row.hex)
            weights[key] = weights.get(key, 0) + value
        else:
            unreadable += 1
    return Frequencies(by, weights, unreadable)


def _keyed_rows(path: Path) -> tuple[str, list[Row]]:
    def rows(column: str | None) -> list[Row]:
        with path.open("rb") as file:
            return list(islice(read_rows(file, ReadOptions(column)), MAX_FREQUENCIES + 1))

    for by in ("hex", "address", "function"):
        try:
            found = rows(by)
        except InputError:
            continue
        if by == "function" and found and any(find_column(found[0].columns, name) for name in ("bb", "bb_id", "block")):
            raise InputError("A binary does not record the compiler's block numbers; give each block's address or hex.")
        return by, found
    return "hex", rows(None)


def _key(by: str, text: str) -> str:
    if by == "address":
        return text.strip().lower().removeprefix("0x").lstrip("0")
    return normalise_hex(text.strip())  # as the reader does with any cell that looks like hex


def function_costs(
    blocks: Iterable[PlacedBlock], results: Iterable[Result], frequencies: Frequencies | None
) -> list[FunctionCost]:
    """The dearest first."""
    measured = {result.hex: (result.cycles, result.status) for result in results}
    costs: dict[tuple[str, int], FunctionCost] = {}
    failed_bytes: Counter[tuple[str, int]] = Counter()
    for block in blocks:
        place = block.function, block.function_address
        cost = costs.setdefault(place, FunctionCost(*place))
        cycles, status = measured[block.hex]
        cost.blocks += 1
        cost.bytes += len(block.hex) // 2
        cost.adapted += status == "adapted"
        if cycles is None:
            cost.failed += 1
            failed_bytes[place] += len(block.hex) // 2
        else:
            cost.cycles += cycles * (frequencies.weights.get(frequencies.key(block), 0) if frequencies else 1)
    for place, size in failed_bytes.items():
        costs[place].unmeasured = size / costs[place].bytes
    return sorted(costs.values(), key=lambda cost: -cost.cycles)
