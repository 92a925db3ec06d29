"""The names that a program or a library gives to its functions and variables."""

import functools
import os
import re

import numpy as np
import pycxxfilt
from elftools.elf.elffile import ELFFile

# A server has over 100,000 symbols, which take pyelftools seconds one by one. So its tables are read as arrays.
_SYMBOL = np.dtype([("name", "<u4"), ("info", "u1"), ("", "u1"), ("section", "<u2"), ("at", "<u8"), ("size", "<u8")])
_RELOCATION = np.dtype([("at", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_OBJECT, _FUNCTION = 1, 2


class Symbols:
    """Addresses are the file's own. If it is `movable`, a process adds the address at which it was loaded."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            elf = ELFFile(file)
            self.movable = elf["e_type"] == "ET_DYN"
            wanted = (".symtab", ".strtab", ".dynsym", ".dynstr", ".rela.plt", ".rela.dyn")
            sections = {name: found.data() if (found := elf.get_section_by_name(name)) else b"" for name in wanted}
        self._exported, self._exported_names = np.frombuffer(sections[".dynsym"], _SYMBOL), sections[".dynstr"]
        self._names = sections[".strtab"] or self._exported_names  # a stripped file names only what it exports
        table = np.frombuffer(sections[".symtab"] or sections[".dynsym"], _SYMBOL)
        table = table[np.isin(table["info"] & 15, (_OBJECT, _FUNCTION)) & (table["size"] > 0) & (table["section"] > 0)]
        self._table = table[np.argsort(table["at"], kind="stable")]
        self._starts = self._table["at"].astype(np.int64)
        slots = np.frombuffer(sections[".rela.plt"] + sections[".rela.dyn"], _RELOCATION)
        slots = slots[slots["symbol"] > 0]
        self._slots = dict(zip(slots["at"].tolist(), slots["symbol"].tolist(), strict=True))
        self._chosen: dict[int, str] = {}

    def name(self, address: int) -> str:
        """Of the function or variable that holds the address, or nothing."""
        after = int(self._starts.searchsorted(address, "right"))
        if not after or address >= self._starts[after - 1] + int(self._table["size"][after - 1]):
            return ""
        if after not in self._chosen:
            aliases = self._table["name"][self._starts.searchsorted(self._starts[after - 1]) : after]
            self._chosen[after] = min((_readable(self._names, int(offset)) for offset in aliases), key=len)
        return self._chosen[after]

    def imported(self, slot: int) -> str:
        """The function whose address the dynamic linker puts into this slot, or nothing."""
        symbol = self._slots.get(slot)
        return _readable(self._exported_names, int(self._exported["name"][symbol])) if symbol else ""


def of(path: str) -> Symbols:
    return _cached(path, os.stat(path).st_mtime_ns)


@functools.lru_cache(maxsize=32)
def _cached(path: str, _changed: int) -> Symbols:
    return Symbols(path)


def _readable(names: bytes, offset: int) -> str:
    """Without arguments and template parameters, and without the suffix of a part that the compiler split off."""
    name = re.split(r"[.@]", names[offset : names.index(b"\0", offset)].decode(errors="replace"))[0]
    try:
        name = pycxxfilt.itanium_demangle(name) or name
    except ValueError:
        return name
    name = re.sub(r"\(anonymous namespace\)::|\[abi:\w+\]|^(non-)?virtual thunk to ", "", name)
    name, operator = re.match(r"(.*?)(\boperator\b ?(?:\(\)|[^(]+)|$)", name).groups()  # type: ignore[union-attr]
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)( const)?", "", name)) != name:
        name = shorter
    return name.split("<")[0].split("(")[0].rstrip(" &").rpartition(" ")[2] + operator
