"""Finds, from the first lines of a table, its separator, its header and its column of hex."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

from blockmeter_schemas.errors import InputError
from blockmeter_schemas.formats.spelling import (
    HEX_NAMES,
    LOOSE_HEX_NAMES,
    is_hex,
    is_missing,
    is_number,
    join_bytes,
    simplify,
)

SAMPLE_ROWS = 200
MAX_COLUMNS = 1000
# On a tie the earlier one wins: a comma in a table that also splits at semicolons is a decimal comma.
SEPARATORS = ("\t", ";", "|", ",", " ")

_DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?\s*', re.IGNORECASE)  # Excel's first line
_HEADING_WORD = re.compile(r"hex|code|block|byte|instr|encod|data|export|report", re.IGNORECASE)

Cells = list[str]


class Layout(Struct, frozen=True):
    separator: str
    padded: bool  # spaces follow each separator
    hex_index: int
    header: Cells  # empty if there is none
    first_line: int  # of the data


class _Sample:
    """The first rows that are not blank, as one separator splits them."""

    def __init__(self, lines: Sequence[str], separator: str, first_line: int) -> None:
        self.separator = separator
        self.rows: list[Cells] = []
        self.ends: list[int] = []  # the last line of each row
        reader = csv.reader(lines[first_line - 1 :], delimiter=separator, skipinitialspace=True)
        for cells in islice((cells for cells in reader if "".join(cells).strip()), SAMPLE_ROWS):
            if separator == ",":
                join_bytes(cells, next((at for at, cell in enumerate(cells) if "0x" in cell.lower()), 0))
            self.rows.append([cell.strip() for cell in cells[:MAX_COLUMNS]])
            self.ends.append(first_line - 1 + reader.line_num)
        hexes = [(index, cell) for cells in self.rows for index, cell in enumerate(cells) if is_hex(cell)]
        self.hexes = Counter(index for index, _ in hexes)
        self.lettered = Counter(index for index, cell in hexes if not cell.isdigit())  # so not just numbers

    def find_name(self, names: Sequence[str]) -> tuple[int, int] | None:
        """Return the row and column of a header cell with one of the names."""
        found = None
        for row, cells in enumerate(self.rows):
            if found and found[1] < len(cells) and is_hex(cells[found[1]]):
                break
            simple = [simplify(cell) for cell in cells]
            name = next((name for name in names if name in simple), None)
            # A title may hold the name too; the header is the wider row.
            if name is not None and (not found or _filled(cells) > _filled(self.rows[found[0]])):
                if any(self._is_data(above, row, simple.index(name)) for above in range(row)):
                    break
                found = row, simple.index(name)
        return found

    def _is_data(self, row: int, header_row: int, column: int) -> bool:
        """Whether a row holds a block, rather than a note above that header."""
        cells, header = self.rows[row], self.rows[header_row]
        if is_hex(cells[0]):
            return True
        if len(cells) != len(header) or self.ends[header_row] - self.ends[row] > header_row - row:  # a blank line
            return False
        lettered = [at for at, cell in enumerate(cells) if is_hex(cell) and not cell.isdigit()]
        return any(at == column or is_hex(header[at]) for at in lettered)

    def has_row_names(self, header_row: int, column: int) -> bool:
        """R writes no heading over its row names, so that every column stands one further on than its name."""
        wider = sum(len(cells) == len(self.rows[header_row]) + 1 for cells in self.rows[header_row + 1 :])
        return 2 * wider >= len(self.rows) - header_row and self.lettered[column + 1] > self.lettered[column]

    def merit(self, names: Sequence[str]) -> tuple[bool, int, int, bool]:
        named = self.find_name(names)
        if self.separator == " " and named:
            # "hex dump of a loop" is a title, not a header of five columns.
            header, below = self.rows[named[0]], self.rows[named[0] + 1 :]
            width = len(header) + self.has_row_names(*named)
            named = named if 2 * sum(len(cells) == width for cells in below) > len(below) else None
        return (
            named is not None,
            max(self.lettered.values(), default=0),
            max(self.hexes.values(), default=0),
            _splits(self) and self.separator != " ",
        )


def find_layout(lines: Sequence[str], hex_column: str | None) -> Layout:
    number = int(hex_column) if hex_column and re.fullmatch(r"[0-9]{1,9}", hex_column) else None
    if number == 0:
        raise InputError("Columns are numbered from 1, so --hex-column cannot be 0.")
    name = hex_column if number is None else None
    names = [simplify(name)] if name else HEX_NAMES
    declared = _DECLARED_SEPARATOR.fullmatch(lines[0])
    start = 2 if declared else 1
    sample = _Sample(lines, declared[1], start) if declared else _best_sample(lines, names, number)
    if not sample.rows:
        return Layout(sample.separator, False, 0, [], start)

    named = sample.find_name(names)
    if name and not named:
        raise InputError(f"No column is named {name!r}; the table starts with {_show(sample.rows[0])}.")
    if number and number > max(map(len, sample.rows)):
        raise InputError(f"There is no column {number}; the table starts with {_show(sample.rows[0])}.")
    if not named and (loose := sample.find_name(LOOSE_HEX_NAMES)) and sample.lettered[loose[1]]:
        named = loose
    header_row: int | None
    if named:
        header_row, unnamed = named[0], sample.has_row_names(*named)
        header = sample.rows[header_row]
        header[:0] = [""] * unnamed
        index = number - 1 if number else named[1] + unnamed
        if not number and [simplify(cell) for cell in header].count(simplify(header[index])) > 1:
            raise InputError(f"Several columns are named {header[index]!r}; choose one by number with --hex-column.")
        data_row = header_row + 1
    else:
        index = number - 1 if number else _hex_index(sample)
        header_row, data_row = _preamble(sample.rows, index)
        if header_row is not None and index and sample.has_row_names(header_row, index - 1):
            trailing = not any(cells[-1] for cells in sample.rows[data_row:])  # a separator ends each row
            sample.rows[header_row][:0] = [] if trailing else [""]
    first_line = sample.ends[data_row - 1] + 1 if data_row else start
    header = [] if header_row is None else sample.rows[header_row]
    return Layout(sample.separator, _is_padded(lines[first_line - 1 :], sample.separator), index, header, first_line)


def _best_sample(lines: Sequence[str], names: Sequence[str], number: int | None) -> _Sample:
    samples = {separator: _Sample(lines, separator, 1) for separator in SEPARATORS}
    comma, space = samples[","], samples.pop(" ")
    best = max(samples.values(), key=lambda sample: (sample.merit(names), sample is comma and not _splits(sample)))
    if _splits(best):
        return best
    # Spaces separate columns only if they do not just separate bytes.
    data = [cells for cells in space.rows if any(map(is_hex, cells))]
    whole = best.hexes[0]
    if _splits(space) and (space.merit(names)[0] > best.merit(names)[0] or 2 * whole < len(data)):
        widths = Counter(_filled(cells) for cells in data)
        if widths and 2 * max(widths.values()) > len(data) and not _are_bytes(data):
            return space
    counted = [cells for cells in data if _has_numbers_beside_hex(cells)]
    if 2 * len(counted) > len(data) and not _are_bytes(data):
        if number or not all(is_hex(cell) for cells in counted for cell in filter(None, cells)):
            return space
        raise InputError(
            f"In {' '.join(counted[0])[:60]!r} the number may be more hex or a second column; "
            "number the column of hex with --hex-column, or remove the spaces if it is all hex."
        )
    return best


def _has_numbers_beside_hex(cells: Cells) -> bool:
    """As in `4801d8 98`, `12 4801d8` and `0x401000 4801d8`."""
    filled = list(filter(None, cells))
    addressed = filled[0].lower().startswith("0x") and not filled[-1].lower().startswith("0x")
    return len(filled) > 1 and sum(not is_number(cell) for cell in filled[addressed:]) <= 1


def _splits(sample: _Sample) -> bool:
    return 2 * sum(len(cells) > 1 for cells in sample.rows) > len(sample.rows)


def _are_bytes(rows: list[Cells]) -> bool:
    return all(len(cell.lower().removeprefix("0x")) <= 2 for cells in rows for cell in cells)


def _hex_index(sample: _Sample) -> int:
    if all(_filled(cells[1:]) == 0 for cells in sample.rows):
        return 0
    most = max(sample.hexes.values(), default=0)
    likely = sorted(index for index, count in sample.hexes.items() if 2 * count >= most or index == 0)
    likely = [index for index in likely if sample.lettered[index]] or likely
    if len(likely) > 1:
        numbers = " and ".join(str(index + 1) for index in likely[:5])
        raise InputError(f"Columns {numbers} all look like hex; choose one with --hex-column.")
    # Digits alone, away from the first column, are more likely counts than code.
    if likely and (likely == [0] or sample.lettered[likely[0]] or most == len(sample.rows)):
        return likely[0]
    raise InputError(
        f"No column is named 'hex' or holds hex; the table starts with {_show(sample.rows[0])}. "
        "Choose one with --hex-column."
    )


def _preamble(rows: list[Cells], index: int) -> tuple[int | None, int]:
    """Return which row is the header, if any, and which starts the data. When in doubt a row is data, and fails."""
    first = next((row for row, cells in enumerate(rows) if index < len(cells) and is_hex(cells[index])), 0)
    model = rows[first]
    numeric = [column for column, cell in enumerate(model) if column != index and is_number(cell)]
    header = None
    for row, cells in enumerate(rows[:first]):
        cell = cells[index] if index < len(cells) else ""
        has_numbers = any(column < len(cells) and is_number(cells[column]) for column in numeric)
        is_heading = len(cells) > 1 and all(map(_is_word, cells))
        is_wording = is_heading or _HEADING_WORD.search(cell) or _is_prose(cell)
        is_mistyped = 4 * len(re.findall(r"[0-9a-fA-F\s]", cell)) >= 3 * len(cell) and re.search(r"\d", cell)
        if is_missing(cell):
            return header, row
        if has_numbers or is_mistyped or (len(cells) == len(model) and not numeric and not is_wording):
            return header, row
        if len(model) > 1 and _filled(cells) >= max(2, _filled(model) - 1) and not cells[0].startswith("# "):
            header = row
    return header, first


def _is_word(cell: str) -> bool:
    return len(cell) > 3 and cell.replace("_", "").replace(" ", "").isalpha()


def _is_prose(cell: str) -> bool:
    return cell.startswith(("#", "```")) or cell.endswith(":") or (" " in cell and any(map(_is_word, cell.split())))


def _is_padded(lines: Sequence[str], separator: str) -> bool:
    split = [line.rstrip() for line in lines[:SAMPLE_ROWS] if separator in line.rstrip()[:-1]]
    return separator == " " or all(line.partition(separator)[2].startswith(" ") for line in split)


def _filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def _show(cells: Cells) -> str:
    return ", ".join(repr(cell[:30]) for cell in cells[:8])
