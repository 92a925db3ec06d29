"""What one thread did, worked out from its registers after each step."""

from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from innolab.tools.tracing.calls import Calls
from innolab.tools.tracing.code import LINE, Code, Instruction
from innolab.tools.tracing.holds import Hold, Holds
from innolab.tools.tracing.stepper import RAX, RCX, RIP, RSP, Registers

_LARGEST_OBJECT = 2048  # how far behind a global pointer's target a lock may lie, and still be named after it


@dataclass(slots=True)
class Written:
    """One cache line."""

    bytes_mask: int = 0
    functions: Counter[str] = field(default_factory=Counter)


class Walk:
    calls: Calls

    def __init__(self, code: Code) -> None:
        self.code, self.holds = code, Holds()
        self.addresses = array("Q")  # of each instruction
        self.steps = 0  # which are more, since a string instruction takes several
        self.system_calls: list[tuple[int, int, str]] = []  # when, its number, and the function
        self.atomics: list[tuple[int, int, str]] = []  # when, the address, and the function
        self.written: defaultdict[int, Written] = defaultdict(Written)
        self._next: Registers = ()
        self._pointers: deque[int] = deque(maxlen=24)

    def take(self, steps: Iterable[Registers]) -> None:
        for after in steps:
            before, self._next = self._next, after
            self.steps += 1
            if before:
                self._execute(before, after)
            elif not self.addresses:
                self.calls = Calls(self._function(after[RIP]))

    def rest(self) -> None:
        """The thread is asleep in a system call. That call is counted now, and not when it returns."""
        before, self._next = self._next, ()
        if before:
            self._execute(before, before)

    def lock_name(self, hold: Hold) -> str:
        """The global variable that holds the lock, or else the one that points to the object that does."""
        if name := self.code.variable(hold.address):
            return name
        named = [pointer for pointer in hold.pointers if self.code.variable(pointer)]
        behind = {hold.address - int.from_bytes(self.code.read(pointer, 8), "little"): pointer for pointer in named}
        near = [distance for distance in behind if 0 <= distance < _LARGEST_OBJECT]
        return self.code.variable(behind[min(near)]) if near else ""

    def _execute(self, before: Registers, after: Registers) -> None:
        instruction, at = self.code[before[RIP]], len(self.addresses)
        if instruction.memory:
            self._touch(instruction, before, after, at)
        if instruction.repeats and after[RIP] == before[RIP]:
            return
        self.addresses.append(before[RIP])
        match instruction.flow:
            case "jump":
                if (function := self.code[after[RIP]].function) and function != instruction.function:
                    self.calls.jump(function, at + 1)
            case "call":
                self.calls.call(self._function(after[RIP], instruction), at + 1, after[RSP])
            case "return":
                self.calls.return_to(self._function(after[RIP]), at + 1, after[RSP])
            case "system":
                self.system_calls.append((at, before[RAX], self.calls.top.owner))

    def _touch(self, instruction: Instruction, before: Registers, after: Registers, at: int) -> None:
        call = self.calls.top
        for operand in instruction.memory:
            address = operand.address(before)
            end = address + operand.size * (before[RCX] - after[RCX] if instruction.repeats else 1)
            lines = range(address // LINE, (end - 1) // LINE + 1) if end > address else ()
            for hold in self.holds.exclusive:
                hold.lines.update(lines)
            if not operand.writes:
                if operand.size == 8:
                    self._pointers.append(address)
                continue
            for line in lines:
                low, high = max(address - line * LINE, 0), min(end - line * LINE, LINE)
                self.written[line].bytes_mask |= 2**high - 2**low
                self.written[line].functions[call.owner] += 1
            if instruction.atomic:
                self.atomics.append((at, address, call.owner))
            if instruction.atomic or address in self.holds.open:
                self.holds.write(instruction, address, before, after, at, call, tuple(self._pointers))

    def _function(self, address: int, caller: Instruction | None = None) -> str:
        return self.code[address].function or self.code.stand_in_name(address, caller)
