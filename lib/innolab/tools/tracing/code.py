"""The machine code of a running process: where it comes from, and what each instruction does."""

import os
from dataclasses import dataclass
from pathlib import Path

import iced_x86 as iced
import numpy as np
from iced_x86 import FlowControl, Mnemonic, OpAccess, OpKind, Register

from innolab.tools.tracing import stepper, symbols
from innolab.tools.tracing.stepper import REGISTERS, Registers

LINE = 64  # bytes in a cache line
_LONGEST = 15  # bytes in an instruction
_SOON = 8  # instructions, within which a lock's code looks at what it has found
_PLACES = {getattr(Register, name): at for at, name in enumerate(REGISTERS) if name[0] == "R"}
_SEGMENTS = {Register.FS: REGISTERS.index("FS_BASE"), Register.GS: REGISTERS.index("GS_BASE")}
_WRITING = {OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE}
_FLOWS = {
    FlowControl.CALL: "call",
    FlowControl.INDIRECT_CALL: "call",
    FlowControl.RETURN: "return",
    FlowControl.UNCONDITIONAL_BRANCH: "jump",
    FlowControl.CONDITIONAL_BRANCH: "jump",
    FlowControl.INDIRECT_BRANCH: "jump",
}


@dataclass(frozen=True, slots=True)
class Operand:
    """An operand in memory. Its address is `offset` plus each of some registers times a factor."""

    offset: int
    terms: tuple[tuple[int, int], ...]
    size: int
    writes: bool

    def address(self, registers: Registers) -> int:
        address = self.offset
        for register, factor in self.terms:
            address += registers[register] * factor
        return address % 2**64


@dataclass(frozen=True, slots=True)
class Instruction:
    decoded: iced.Instruction
    function: str  # empty in code that has no symbol
    flow: str  # call, return, jump, system or nothing
    memory: tuple[Operand, ...]  # but for what the stack pointer addresses, which no other thread uses
    atomic: bool
    only_stores: bool  # an exchange whose result is not looked at, which is how compilers write an atomic store
    repeats: bool  # a string instruction, which takes several steps, each for any number of elements

    def source(self, registers: Registers) -> int | None:
        """The value of its second operand, if that is a general register or a constant."""
        if self.decoded.op_count < 2 or self.decoded.op1_kind == OpKind.MEMORY:
            return None
        if self.decoded.op1_kind != OpKind.REGISTER:
            return self.decoded.immediate(1)
        place = _PLACES.get(iced.RegisterExt.full_register(self.decoded.op1_register))
        return None if place is None else registers[place]


class Code(dict[int, Instruction]):
    """The instruction at each address, decoded when it is first asked for."""

    def __init__(self, pid: int) -> None:
        self._describe = iced.InstructionInfoFactory().info
        self._spans: list[tuple[int, int, str, int]] = []
        try:
            self._memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        except PermissionError as error:
            raise stepper.forbidden(str(error.strerror)) from None
        bases: dict[str, int] = {}
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions, _, _, _, *named = line.split(maxsplit=5)
            low, high = (int(edge, 16) for edge in span.split("-"))
            bases.setdefault(file := "".join(named), low)
            if "x" in permissions and file:
                self._spans.append((low, high, file, bases[file]))
        self._program = os.readlink(f"/proc/{pid}/exe")
        self._program_base = bases[self._program]

    def close(self) -> None:
        os.close(self._memory)

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes, or none, where the memory ends."""
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""

    def bytes_touched(self, addresses: np.ndarray) -> int:
        """The size of the cache lines in which the instructions at these addresses lie."""
        found = map(self._decode, np.unique(addresses).tolist())
        return LINE * len({edge // LINE for one in found for edge in (one.ip, one.next_ip - 1)})

    def locate(self, address: int) -> tuple[str, int]:
        """The file that some code comes from, and the address that the file itself gives it."""
        for low, high, file, base in self._spans:
            if low <= address < high:
                return file, address - base * (not os.path.isfile(file) or symbols.of(file).movable)
        return "", address

    def variable(self, address: int) -> str:
        """The program's global variable at this address, or nothing."""
        if not os.path.isfile(self._program):
            return ""
        table = symbols.of(self._program)
        return table.name(address - self._program_base * table.movable)

    def stand_in_name(self, address: int, caller: Instruction | None = None) -> str:
        """For code without a symbol: the name by which it was imported, or else its place in its file."""
        file, offset = self.locate(address)
        return (caller and self._imported(caller.decoded)) or f"{Path(file).name}+{offset:#x}"

    def __missing__(self, address: int) -> Instruction:
        decoded = self._decode(address)
        exchanges = decoded.mnemonic == Mnemonic.XCHG and decoded.op0_kind == OpKind.MEMORY
        atomic = decoded.has_lock_prefix or exchanges
        used = [one for one in self._describe(decoded).used_memory() if atomic or one.base != Register.RSP]
        self[address] = Instruction(
            decoded,
            self._function(decoded),
            flow="system" if decoded.mnemonic == Mnemonic.SYSCALL else _FLOWS.get(decoded.flow_control, ""),
            memory=tuple(_operand(one, decoded) for one in used if not one.vsib_size),
            atomic=atomic,
            only_stores=exchanges and not self._uses_result(decoded),
            repeats=decoded.is_string_instruction and (decoded.has_rep_prefix or decoded.has_repne_prefix),
        )
        return self[address]

    def _decode(self, address: int) -> iced.Instruction:
        return iced.Decoder(64, self.read(address, _LONGEST), ip=address).decode()

    def _uses_result(self, exchange: iced.Instruction) -> bool:
        result, following = iced.RegisterExt.full_register(exchange.op1_register), exchange
        for _ in range(_SOON):
            following = self._decode(following.next_ip)
            for used in self._describe(following).used_registers():
                if iced.RegisterExt.full_register(used.register) == result:
                    return used.access not in (OpAccess.WRITE, OpAccess.COND_WRITE)
            if following.flow_control != FlowControl.NEXT:
                return following.flow_control == FlowControl.RETURN and result == Register.RAX
        return False

    def _function(self, decoded: iced.Instruction) -> str:
        file, offset = self.locate(decoded.ip)
        if not os.path.isfile(file):
            return file  # such as [vdso]
        if name := symbols.of(file).name(offset):
            return name
        first = self._decode(decoded.next_ip) if decoded.mnemonic == Mnemonic.ENDBR64 else decoded
        return self._imported(first) if first.mnemonic == Mnemonic.JMP else ""  # a stub on the way to a library

    def _imported(self, branch: iced.Instruction) -> str:
        file, offset = self.locate(branch.ip)
        if not (branch.is_ip_rel_memory_operand and os.path.isfile(file)):
            return ""
        return symbols.of(file).imported(branch.ip_rel_memory_address - branch.ip + offset)


def _operand(used: iced.UsedMemory, decoded: iced.Instruction) -> Operand:
    parts = ((used.base, 1), (used.index, used.scale))
    terms = [(_PLACES[iced.RegisterExt.full_register(register)], factor) for register, factor in parts if register]
    terms += [(_SEGMENTS[used.segment], 1)] if used.segment in _SEGMENTS else []
    size = iced.MemorySizeExt.size(used.memory_size) or iced.MemorySizeExt.size(decoded.memory_size) or 1
    return Operand(used.displacement, tuple(terms), size, used.access in _WRITING)
