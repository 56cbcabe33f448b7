"""RIP-relative operands in the formats that run a block's bytes unchanged."""

from msgspec.structs import replace

from blockmeter_schemas.options import Target
from blockmeter_schemas.rows import PAGE_SIZE, Annotation
from blockmeter_workers.sandbox.layout import PROGRAM
from blockmeter_workers.x86.block import Block, BlockError
from blockmeter_workers.x86.dataflow import inputs_behind, x87_stack
from blockmeter_workers.x86.facts import CODE_ADDRESS, LOADS, RIP_RELATIVE, STORES, VEX, X87, decoded
from blockmeter_workers.x86.operands import alignment_needed

_REACH = 1 << 31
_SET_UP_PAGES = 2  # by which another tool's set-up code may move the block
_CODE_ROOM = 256 << 10  # around the code, where that tool keeps no page for data


def _obstacle(block: Block, index: int, target: Target) -> str | None:
    facts = block.instructions[index]
    if facts.traits & RIP_RELATIVE and facts.traits & (LOADS | STORES):
        if target == "gematria":
            return "is RIP-relative, and the format has no code address"
        if facts.traits & STORES or (alignment_needed(facts.code) > 1 and _checks_alignment(block, index)):
            return "is RIP-relative and stored or aligned, and the format cannot fix the block's address"
        if (
            -_SET_UP_PAGES * 2 * PAGE_SIZE
            < (decoded(facts.code).ip_rel_memory_address ^ 1 << 63) - (1 << 63)
            < _CODE_ROOM // 4
        ):
            return "reads what would be the block's own code"
    if facts.addresses and inputs_behind(block, index, facts.addresses) >> CODE_ADDRESS & 1:
        return "takes its address from a RIP-relative operand, and the format cannot fix the block's address"
    return None


def _checks_alignment(block: Block, index: int) -> bool:
    mnemonic = block.text(index).split()[0]
    if block.instructions[index].traits & VEX:
        return mnemonic.startswith(("vmovap", "vmovdqa", "vmovnt"))
    return mnemonic not in ("movups", "movupd", "movdqu", "lddqu")


def require_portable(block: Block, target: Target) -> None:
    if block.traits & X87 and x87_stack(block)[1]:
        raise BlockError("unsupported", "The block fills or empties the x87 stack when it runs with no reset.")
    if block.traits & RIP_RELATIVE:
        for index in range(len(block.instructions)):
            if obstacle := _obstacle(block, index, target):
                raise BlockError("unsupported", f"{block.name(index)} {obstacle}.")


def with_code_address(annotation: Annotation) -> Annotation:
    """Record where the code stood, and widen the pages near it for a block that stands a little further on."""
    pages = annotation.memory[0].pages if annotation.memory else []
    near = [page for page in pages if abs(page - PROGRAM) <= _REACH + _CODE_ROOM]
    if not near:
        return annotation
    margin = [page + step * PAGE_SIZE for page in near for step in range(-1, _SET_UP_PAGES + 1)]
    memory = replace(annotation.memory[0], pages=list(dict.fromkeys(pages + margin)))
    return replace(annotation, memory=[memory], code_address=PROGRAM)
