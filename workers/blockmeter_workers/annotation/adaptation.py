"""The least changes that let a block run when no state can."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from iced_x86 import Code, Encoder, Instruction, Register, RegisterExt

from blockmeter_schemas.rows import Mode
from blockmeter_workers.annotation.trial import Fault
from blockmeter_workers.x86.assembler import assemble, instruction
from blockmeter_workers.x86.block import Block, BlockError, decode
from blockmeter_workers.x86.dataflow import x87_use
from blockmeter_workers.x86.facts import (
    DATA_DEPENDENT,
    GPR_NAMES,
    GPRS,
    MNEMONICS,
    PREFETCH,
    RCX,
    RDX,
    RIP_RELATIVE,
    RSP,
    UNPREDICTABLE,
    IcedId,
    bit_of,
    bits,
    decoded,
    facts_of,
    names_of,
)
from blockmeter_workers.x86.operands import alignment_needed, has_memory_operand

_DISPLACEMENT = 0x2800_0000  # clear of the pages that registers and memory point at
_CODES, _REGISTER_NAMES = names_of(Code), names_of(Register)
_REALIGN = "lea rsp, [rsp-8]"
_UNALIGNED = {"MOVAPS": "MOVUPS", "MOVAPD": "MOVUPD", "MOVDQA": "MOVDQU"}


class Adapted(NamedTuple):
    block: Block
    change: str


def closing_target(block: Block) -> int | None:
    """Where in the block its last instruction branches back to, if it is a conditional branch that does."""
    branch = decoded(block.instructions[-1].code)
    target = (block.offsets()[-2] + branch.near_branch_target) % (1 << 64)
    return target if branch.is_jcc_short_or_near and target < len(block.code) else None


def without_closing_branch(block: Block, mode: Mode) -> Adapted | None:
    """Check that the block may run at all, and take off its trailing branch, call or return if it has one."""
    refusals = [(*facts.refusal, index) for index, facts in enumerate(block.instructions) if facts.refusal]
    if not refusals:
        return None
    code, reason, index = min(refusals, key=lambda refusal: refusal[0] != "forbidden")
    last = len(block.instructions) - 1
    if code == "control_flow" and (target := closing_target(block)) is not None:
        if index < last:
            reason = "makes this a loop of several blocks, and only a loop of one block can be timed"
        elif target and mode == "loop":
            raise BlockError(code, f"{block.name(last)} loops to offset {target}, so this is several blocks, not one.")
    if code == "control_flow" and index == last > 0:
        return Adapted(Block(block.instructions[:last]), f"left out the closing {block.name(last)}")
    raise BlockError(code, f"{block.name(index)} {reason}.")


def with_count_reloaded(block: Block, registers: Mapping[str, int]) -> Adapted | None:
    """A `rep` instruction leaves its count at zero, so that every copy but the first would do nothing."""
    repeats = [facts for facts in block.instructions if facts.traits & DATA_DEPENDENT and facts.writes >> RCX & 1]
    if not repeats or not block.inputs >> RCX & 1:
        return None
    names = [GPR_NAMES[bit] for bit in bits((repeats[0].addresses | 1 << RCX) & block.inputs & GPRS)]
    source = "; ".join(f"mov {name.lower()}, {registers[name]:#x}" for name in names)
    return Adapted(
        decode(assemble(source) + block.code), f"added `{source}` at the start, since `rep` uses up its count"
    )


def with_faulting_prefetches(block: Block) -> Block:
    """A stand-in for the search. A prefetch of an unmapped page does not fault, but costs a page walk each time.

    `clflush` has the same length and changes no register, and it faults as a load does.
    """
    parts = []
    for facts in block.instructions:
        code = facts.code
        if facts.traits & PREFETCH and has_memory_operand(decoded(code)):
            at = code.index(0x0F)
            code = code[:at] + bytes([0x0F, 0xAE, code[at + 2] | 0x38]) + code[at + 3 :]
        parts.append(facts if decoded(code).is_invalid else facts_of(code))
    return Block(parts)


def with_chance_removed(block: Block) -> Adapted:
    parts = []
    for facts in block.instructions:
        results = bits(facts.writes & GPRS if facts.traits & UNPREDICTABLE else 0)
        parts += [facts.code, *(instruction(f"and {GPR_NAMES[bit].lower()}, 0") for bit in results)]
    change = "added `and …, 0` after each reading of the time or of a random number, since an address depends on it"
    return Adapted(decode(b"".join(parts)), change)


def with_level_x87_stack(block: Block) -> Adapted:
    growth = x87_use(block)[2]
    text, verb = ("fstp st0", "fills") if growth > 0 else ("fld1", "empties")
    change = f"added {abs(growth)} of `{text}` at the end, since the block {verb} the x87 stack"
    return Adapted(decode(block.code + instruction(text) * abs(growth)), change)


def _encoded(changed: Instruction) -> bytes:
    encoder = Encoder(64)
    encoder.encode(changed, 0)
    return encoder.take_buffer()


def _moved(code: bytes, by: int, narrow: bool = False) -> bytes:
    changed = decoded(code)
    displacement = changed.memory_displacement + by
    if narrow:
        changed.memory_base, changed.memory_index = _low_half(changed.memory_base), _low_half(changed.memory_index)
    wide = any(RegisterExt.is_gpr64(register) for register in (changed.memory_base, changed.memory_index))
    narrow = not wide and bool(changed.memory_base or changed.memory_index)
    changed.memory_displacement = displacement % (1 << (32 if narrow else 64))
    changed.memory_displ_size = 1 if displacement else 0  # the encoder takes the shortest form from here on
    return _encoded(changed)


def _low_half(register: IcedId) -> IcedId:
    return RegisterExt.full_register32(register) if RegisterExt.is_gpr64(register) else register


def _masked(code: bytes, mask: int, by: int) -> bytes:
    """The instruction, moved, after its address registers are masked. They still wait for whatever made them."""
    registers = [bit_of(register) for register in (decoded(code).memory_base, decoded(code).memory_index)]
    names = [GPR_NAMES[bit].lower() for bit in dict.fromkeys(registers) if 0 <= bit < len(GPR_NAMES)]
    aligned = -decoded(code).memory_displacement % 64
    return assemble("; ".join(f"and {name}, {mask}" for name in names)) + _moved(code, by + aligned)


def _unaligned(code: bytes) -> bytes:
    changed = decoded(code)
    name = _CODES[changed.code]
    for aligned, twin in _UNALIGNED.items():
        name = name.replace(aligned, twin)
    changed.code = getattr(Code, name)
    return _encoded(changed)


def _safe_division(code: bytes) -> Iterator[bytes]:
    division = decoded(code)
    clear = instruction("movzx eax, al" if "RM8" in _CODES[division.code] else "xor edx, edx")
    yield clear + code
    if has_memory_operand(division):
        marking = division.copy()
        marking.code, marking.op1_kind, marking.immediate8 = Code.OR_RM8_IMM8, decoded(b"\x0c\x01").op1_kind, 1
        nonzero = _encoded(marking)
    else:
        nonzero = instruction(f"or {_REGISTER_NAMES[division.op0_register].lower()}, 1")
    yield nonzero + code
    if bit_of(division.op0_register) != RDX:
        yield nonzero + clear + code
        yield nonzero + instruction("and eax, 0x3f") + clear + code


def _replacements(block: Block, index: int, fault: Fault) -> Iterator[bytes]:
    facts = block.instructions[index]
    code, original = facts.code, decoded(facts.code)
    if fault.code == "divide_error":
        if MNEMONICS[original.mnemonic] in ("DIV", "IDIV"):
            yield from _safe_division(code)
    elif has_memory_operand(original) and not facts.traits & RIP_RELATIVE:
        if fault.code == "misaligned":
            yield _unaligned(code)
            yield _moved(code, -fault.address % alignment_needed(code))
            yield _masked(code, -alignment_needed(code), 0)
        else:
            yield _moved(code, _DISPLACEMENT)
            yield _moved(code, _DISPLACEMENT, narrow=True)
        yield _masked(code, 0x3C0, _DISPLACEMENT)
    elif pointers := facts.addresses & GPRS:  # the stack or a string instruction, which take no displacement
        names = [GPR_NAMES[bit].lower() for bit in bits(pointers)]
        confined = [
            f"and {name}, 0x3c0; or {name}, {_DISPLACEMENT + (place << 16)}" for place, name in enumerate(names)
        ]
        yield assemble("; ".join(confined)) + code
        if original.is_string_instruction:
            yield assemble("; ".join([*confined, "and ecx, 0xff"])) + code


def _replaced(block: Block, index: int, replacement: bytes) -> Block:
    """The block with one instruction replaced. Later RIP-relative operands keep their targets."""
    growth = len(replacement) - len(block.instructions[index].code)
    parts = [facts.code for facts in block.instructions]
    parts[index] = replacement
    for place, facts in enumerate(block.instructions[index + 1 :], index + 1):
        if at := facts.displacement_at:
            displacement = (int.from_bytes(facts.code[at : at + 4], "little") - growth) % (1 << 32)
            parts[place] = facts.code[:at] + displacement.to_bytes(4, "little") + facts.code[at + 4 :]
    return decode(b"".join(parts))


def adaptations(block: Block, fault: Fault) -> Iterator[Adapted]:
    """Changes to the instruction that faulted, the least first."""
    if fault.instruction is None or fault.code not in ("unmappable", "misaligned", "divide_error", "too_many_pages"):
        return
    index = fault.instruction
    if fault.code == "misaligned" and (block.instructions[index].addresses & block.written) >> RSP & 1:
        # A prologue or an epilogue, without the call or return that would have kept the stack aligned.
        change = f"added `{_REALIGN}` at the end, since {block.name(index)} {fault.reason}"
        yield Adapted(decode(block.code + instruction(_REALIGN)), change)
    try:
        for replacement in _replacements(block, index, fault):
            if replacement != block.instructions[index].code:
                new = decode(replacement)
                text = "; ".join(new.text(place) for place in range(len(new.instructions)))
                change = f"ran `{text}` for {block.name(index)}, which {fault.reason}"
                yield Adapted(_replaced(block, index, replacement), change)
    except ValueError:  # iced-x86 has no encoding for the changed operand
        return
