"""Where a block's RIP-relative operands are pointed."""

from typing import NamedTuple

from blockmeter_workers.x86.block import Block
from blockmeter_workers.x86.facts import facts_of
from blockmeter_workers.x86.operands import checks_alignment, operand_bytes

_LINE = 64


class Operand(NamedTuple):
    at: int  # where its displacement stands in the block
    end: int  # of its instruction
    target: int
    code: bytes


def relocated(code: bytes, by: int) -> bytes:
    """One instruction, to stand so many bytes further on with the same target."""
    if not (at := facts_of(code).displacement_at):
        return code
    displacement = (int.from_bytes(code[at : at + 4], "little") - by) % (1 << 32)
    return code[:at] + displacement.to_bytes(4, "little") + code[at + 4 :]


def _groups(block: Block, operands: list[Operand]) -> list[list[Operand]]:
    """Operands whose bytes overlap. A target inside the block was never linked, so its neighbours say nothing."""
    groups: list[list[Operand]] = []
    reach = 0
    for operand in sorted(operands, key=lambda operand: operand.target):
        if not groups or operand.target >= reach:
            groups.append([])
            reach = operand.target
        groups[-1].append(operand)
        linked = not 0 <= operand.target <= len(block.code)
        reach = max(reach, operand.target + (operand_bytes(operand.code) if linked else 0), operand.target + 1)
    return groups


def placed_operands(block: Block) -> list[Operand]:
    """With targets from zero on. Those that overlap keep their distances, and each group has cache lines of its own."""
    operands = []
    for facts, start in zip(block.instructions, block.offsets(), strict=False):
        if at := facts.displacement_at:
            end = start + len(facts.code)
            target = end + int.from_bytes(facts.code[at : at + 4], "little", signed=True)
            operands.append(Operand(start + at, end, target, facts.code))
    if len(operands) == 1:  # the usual case, and a hot one
        return [Operand(operands[0].at, operands[0].end, 0, operands[0].code)]
    placed, free = [], 0
    for group in _groups(block, operands):
        aligned = group[0]
        if group[-1].target != aligned.target:
            aligned = max(group, key=lambda operand: (checks_alignment(operand.code), operand_bytes(operand.code)))
        shift = free + (group[0].target - aligned.target) % _LINE - group[0].target
        placed += [operand._replace(target=operand.target + shift) for operand in group]
        free = max(operand.target + shift + max(1, operand_bytes(operand.code)) for operand in group)
        free += -free % _LINE
    return placed
