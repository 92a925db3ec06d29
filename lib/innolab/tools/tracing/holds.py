"""Locks, recognised by what a thread does to a word of memory: an atomic change that it later undoes."""

import re
from dataclasses import dataclass, field

from iced_x86 import Mnemonic

from innolab.tools.tracing.calls import Call
from innolab.tools.tracing.code import Instruction
from innolab.tools.tracing.stepper import EFLAGS, FS_BASE, RAX, Registers

_CARRY, _ZERO = 1, 64  # among the flags
_WRITER = 2**16  # a writer takes at least this much from an InnoDB latch's word, and a reader takes 1
_THREAD_BYTES = 2048  # glibc's record of a thread, whose flags it changes atomically
_ARITHMETIC = {Mnemonic.XADD, Mnemonic.ADD, Mnemonic.SUB, Mnemonic.DEC}
_READING = re.compile(r"rd_?lock|read_lock|lock_shared|s_lock|sux_lock")
_WRITING = re.compile(r"wr_?lock|write_lock")


@dataclass(slots=True)
class Hold:
    address: int
    mode: str  # exclusive or shared
    function: str
    start: int
    added: int
    pointers: tuple[int, ...]  # the addresses that were read just before, one of which may have led to the lock
    end: int = 0
    lines: set[int] = field(default_factory=set)  # that are read or written during an exclusive hold


class Holds:
    def __init__(self) -> None:
        self.done: list[Hold] = []
        self.open: dict[int, list[Hold]] = {}
        self.exclusive: list[Hold] = []  # those of the open ones

    def write(
        self,
        instruction: Instruction,
        address: int,
        before: Registers,
        after: Registers,
        at: int,
        call: Call,
        pointers: tuple[int, ...],
    ) -> None:
        """Takes every atomic instruction, and any write to a lock that is held: some are released by a plain store."""
        old, added = _change(instruction, before, after)
        if added == 0:
            return
        for hold in reversed(self.open.get(address, [])):
            if added == -hold.added or (hold.mode == "exclusive" and not _is_recursive(hold, added)):
                counted_out = hold.added == 1 and instruction.decoded.mnemonic in _ARITHMETIC
                if counted_out and "mutex" not in call.function.lower():  # a first reader also changes 0 to 1
                    hold.mode = "shared"
                return self._release(hold, at)
        own_flags = 0 <= address - before[FS_BASE] < _THREAD_BYTES
        if not (instruction.atomic and added) or instruction.only_stores or own_flags:
            return
        stores_own_id = (old, added) == (0, before[FS_BASE])  # as MySQL 8's mutexes do
        if mode := "exclusive" if stores_own_id else _mode(instruction, old, added, call.function):
            hold = Hold(address, mode, call.owner, at, added, pointers)
            self.open.setdefault(address, []).append(hold)
            self.exclusive += [hold] * (mode == "exclusive")

    def _release(self, hold: Hold, at: int) -> None:
        hold.end = at
        self.done.append(hold)
        self.exclusive = [other for other in self.exclusive if other is not hold]
        self.open[hold.address] = [other for other in self.open[hold.address] if other is not hold]
        if not self.open[hold.address]:
            del self.open[hold.address]


def _change(instruction: Instruction, before: Registers, after: Registers) -> tuple[int | None, int | None]:
    """The word's old value and what was added to it, as far as the registers tell."""
    bits, operation = 8 * instruction.memory[0].size, instruction.decoded.mnemonic

    def signed(number: int) -> int:
        return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    given, received = instruction.source(before), instruction.source(after)
    if operation in (Mnemonic.INC, Mnemonic.DEC):
        return None, 1 if operation == Mnemonic.INC else -1
    if given is None or received is None:
        return None, None
    match operation:
        case Mnemonic.XCHG:
            return signed(received), signed(given - received)
        case Mnemonic.CMPXCHG:
            return signed(before[RAX]), signed(given - before[RAX]) if after[EFLAGS] & _ZERO else 0
        case Mnemonic.XADD:
            return signed(received), signed(given)
        case Mnemonic.ADD | Mnemonic.SUB:
            return None, signed(given if operation == Mnemonic.ADD else -given)
        case Mnemonic.BTS:
            return 0, 0 if after[EFLAGS] & _CARRY else signed(1 << given % bits)
    return None, None


def _mode(instruction: Instruction, old: int | None, added: int, function: str) -> str:
    """A lock is taken by an instruction that can fail. One that only adds is a counter, outside a lock's own code."""
    operation, small = instruction.decoded.mnemonic, instruction.memory[0].size <= 4
    if operation == Mnemonic.BTS or (operation == Mnemonic.XCHG and (old, added) == (0, 1)):
        return "exclusive"
    if operation == Mnemonic.XCHG or "unlock" in function:
        return ""
    if _READING.search(function) and abs(added) < _WRITER:
        return "shared"
    if operation != Mnemonic.CMPXCHG:
        return "exclusive" if _WRITING.search(function) else ""
    takes_all = old is not None and 0 < old < 2**31 and added <= -_WRITER
    return "exclusive" if takes_all or (old == 0 and small) or _WRITING.search(function) else "shared"


def _is_recursive(hold: Hold, added: int | None) -> bool:
    """The holder of an InnoDB latch may take it again, which lowers its word further."""
    return hold.added <= -_WRITER and added is not None and added < 0
