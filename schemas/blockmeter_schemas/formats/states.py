"""Checks the annotations that an input gives."""

import re

import msgspec
from msgspec import Raw

from blockmeter_schemas.errors import InputError
from blockmeter_schemas.rows import PAGE_SIZE, Annotation

MAX_PAGES = 16_384
WORD = 2**64

_is_value = re.compile(r"0x[0-9a-fA-F]{1,128}").fullmatch


def take_annotation(block: dict[str, Raw]) -> Annotation | None:
    """Remove a JSON block's annotation from it."""
    try:
        if bytes(block.get("annotation", b'"')).startswith(b'"'):  # text is just a column of that name
            return None
        annotation = msgspec.json.decode(block.pop("annotation"), type=Annotation | None)
    except msgspec.DecodeError as error:
        raise InputError(f"The annotation is malformed: {error}.") from None
    # An adapted row's state belongs to the changed block, which the annotator will find again.
    if annotation is None or bytes(block.get("ran_hex", b"")).startswith(b'"'):
        return None
    return checked(annotation)


def pages_of(address: int, size: int, room: int) -> range:
    """The pages of a mapping, if there is room for that many more."""
    if size <= 0:
        raise InputError("The annotation maps memory that has no size.")
    if size > room * PAGE_SIZE:
        raise InputError(f"The annotation maps more than {MAX_PAGES:,} pages.")
    return range(address, address + size, PAGE_SIZE)


def checked(annotation: Annotation) -> Annotation:
    for name, value in annotation.registers.items():
        if not _is_value(value):
            raise InputError(f"The value of {name[:20]} is not a hex number such as 0x15000.")
    pages = [page for memory in annotation.memory for page in memory.pages]
    if len(pages) > MAX_PAGES:
        raise InputError(f"The annotation maps more than {MAX_PAGES:,} pages.")
    if len(set(pages)) < len(pages):
        raise InputError("The annotation maps a page twice.")
    for page in pages:
        if page % PAGE_SIZE or not 0 <= page < WORD:
            raise InputError(f"The address {page:#x} is not the start of a page.")
    for memory in annotation.memory:
        if not _is_value(memory.value) or int(memory.value, 16) >= WORD or abs(memory.step) >= WORD // 2:
            raise InputError("A memory value or step does not fit in 64 bits, or is not a number such as 0x15000.")
        if not 1 <= memory.period <= PAGE_SIZE // 8 or memory.period.bit_count() != 1:
            raise InputError(f"A memory period is {memory.period}, not a power of two up to 512.")
    if not all(0 <= (n or 0) < WORD for n in (annotation.copies, annotation.code_address, annotation.rip_data)):
        raise InputError("The annotation's copies or addresses are negative or do not fit in 64 bits.")
    return annotation
