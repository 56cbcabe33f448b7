"""The prefixes of a block, whose cycles show which instruction costs what."""

from collections.abc import Iterator
from itertools import islice

from blockmeter_schemas.rows import PrefixCost, Result, Row
from blockmeter_workers.x86.block import Block

MAX_PREFIXES = 128  # a longer block is cut at even steps, since the work grows with the square of its length


def _cuts(block: Block) -> list[int]:
    """The number of instructions in each prefix. The last one is the whole block."""
    count = len(block.instructions)
    return [*range(count, 0, -count // MAX_PREFIXES)][::-1]


def prefix_rows(block: Block, whole: Result) -> list[Row]:
    offsets = block.offsets()
    return [Row(whole.line, block.code[: offsets[cut]].hex(), whole.columns) for cut in _cuts(block)[:-1]]


def prefix_costs(block: Block, whole: Result, prefixes: Iterator[Result]) -> list[PrefixCost]:
    """Takes from `prefixes` the results of this block's `prefix_rows`."""
    offsets = block.offsets()
    cycles = [
        prefix.cycles if prefix.status == "ok" else None for prefix in islice(prefixes, len(_cuts(block)) - 1)
    ] + [whole.cycles]
    return [
        PrefixCost(offsets[cut], block.text(cut - 1), value) for cut, value in zip(_cuts(block), cycles, strict=True)
    ]
