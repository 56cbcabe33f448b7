"""The ways in which people spell machine code, column names and counts."""

import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import takewhile

from blockmeter_schemas.errors import InputError

is_plain_hex = re.compile(r"[0-9a-f]+").fullmatch
is_number = re.compile(r"\s*[-+]?(?:\d++(?:[.,]\d*+)?|\.\d++)(?:[eE][-+]?\d++)?\s*").fullmatch
# As spreadsheets, R and Python write an empty cell.
is_missing = re.compile(r"#N/A|#[A-Z/0]+[!?]|N/?A|nan|null|None", re.IGNORECASE).fullmatch

# Every group holds whole bytes, since "4 8" may as well mean 04 08 as 48.
_is_spelt_hex = re.compile(r"\s*+(?:(?:0x|\\x)?+(?:[0-9a-f]{2})++(?:\s++|,\s*+(?=0x)|(?=\\x)|\Z))++").fullmatch
_is_c_byte = re.compile(r"[\s\[{]*0x[0-9a-f]{1,2}[\s\]}]*", re.IGNORECASE).fullmatch
_DECORATION = re.compile(r"0x|\\x|[\s,]")
_HEX_NUMBER = re.compile(r"\b0x[0-9a-f]{1,128}\b")
_COUNT = re.compile(r"(\d{1,19}(?:\.\d{1,12})?)([kmg]?)")
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}

# Names for the column of machine code, most telling first, as `simplify` leaves them.
HEX_NAMES = ("hex", "hexcode", "blockhex", "codehex", "hexbytes", "hexstring", "machinecodehex")
# Names that may also head a column of labels, sizes or assembly, so that the cells must bear them out.
LOOSE_HEX_NAMES = ("machinecode", "encoding", "bytes", "code", "block", "basicblock", "opcode", "opcodes")
REGION = "region"  # the column that says which part of a region of assembly became the block
WHOLE_ROW = "blockmeter_row"  # the JSON key of a row that a client has already read or assembled


def is_hex(text: str) -> bool:
    return _is_spelt_hex(text.lower()) is not None


def normalise_hex(text: str) -> str:
    """Return lower-case digits alone, or the text as typed if it is not hex."""
    lower = text.lower()
    if _is_spelt_hex(lower):
        return _DECORATION.sub("", lower)
    return text if text.strip() else ""


def join_bytes(cells: list[str], first: int) -> None:
    """Makes one cell again of `0x48, 0x01, 0xd8`, where it stood unquoted between commas."""
    if len(run := list(takewhile(_is_c_byte, cells[first:]))) > 1:
        cells[first : first + len(run)] = [",".join(run)]


def simplify(name: str) -> str:
    """Drop what varies between spellings of one name: `Hex Code`, `hex_code` and `hexCode` become `hexcode`."""
    return "".join(filter(str.isalnum, name.casefold())) or name.strip()


def cell_of(columns: Mapping[str, str], name: str) -> str:
    """A row's cell in the column of that name, however it is spelt."""
    wanted = simplify(name)
    return next((cell.strip() for column, cell in columns.items() if simplify(column) == wanted), "")


def init_cell(columns: Mapping[str, str]) -> str:
    return next((cell for name, cell in columns.items() if name.lower() == "init"), "")


def init_terms(cell: str) -> list[str]:
    """The assignments of an `init` cell, without what varies in their spelling."""
    text = re.sub(r"[\s%$]", "", cell.lower())
    return [] if is_missing(text) else list(filter(None, re.split("[;,]", text)))


def state_key(cell: str) -> str:
    """Equal for `init` cells that set the same state."""
    return cell and ";".join(sorted(_HEX_NUMBER.sub(_in_decimal, term) for term in init_terms(cell)))


def _in_decimal(number: re.Match[str]) -> str:
    return str(int(number[0], 16))


def parse_count(text: str) -> int:
    """Read a count such as `500`, `10k`, `1.5M` or `2G`."""
    if match := _COUNT.fullmatch(text.strip().lower().replace("_", "")):
        count = Decimal(match[1]) * _MULTIPLIERS[match[2]]
        if count == int(count):
            return int(count)
    raise InputError(f"{text[:40]!r} is not a count; write a whole number such as 500, 10k or 1000M.")
