"""The memory operand of one instruction."""

from collections.abc import Sequence

from iced_x86 import Instruction, MemorySizeExt, OpKind, Register, RegisterExt

from blockmeter_workers.x86.facts import ATOMIC, FIRST_VECTOR, MNEMONICS, bit_of, decoded, facts_of


def has_memory_operand(instruction: Instruction) -> bool:
    return any(instruction.op_kind(place) == OpKind.MEMORY for place in range(instruction.op_count))


def effective_address(code: bytes, registers: Sequence[int]) -> int | None:
    """The operand's address within its segment, where the general registers alone decide it."""
    instruction = decoded(code)
    if not has_memory_operand(instruction) or instruction.is_ip_rel_memory_operand:
        return None
    address, size = instruction.memory_displacement, 8
    for register, scale in ((instruction.memory_base, 1), (instruction.memory_index, instruction.memory_index_scale)):
        if register != Register.NONE:
            if not 0 <= bit_of(register) < FIRST_VECTOR:
                return None
            address, size = address + registers[bit_of(register)] * scale, RegisterExt.size(register)
    return address % (1 << 8 * size)


def alignment_needed(code: bytes) -> int:
    """The alignment that the operand must have, given that the instruction checks one."""
    instruction = decoded(code)
    mnemonic = MNEMONICS[instruction.mnemonic]
    if mnemonic.startswith(("XSAVE", "FXSAVE", "FXRSTOR")):
        return 64
    size = MemorySizeExt.size(instruction.memory_size)
    return size if size in (16, 32, 64) or facts_of(code).traits & ATOMIC else 1
