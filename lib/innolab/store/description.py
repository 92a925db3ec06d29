"""What was asked, as plain data that stays the same for as long as the request does.

A user's function is described by what it does and by the values that it reads, and not by its comments or its place
in a cell. A dataclass is described by the fields that differ from their defaults, so a new field changes nothing.
"""

import dis
import functools
import hashlib
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set, Sized
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from innolab import files, paths

VERSION = 1  # raise it when an unchanged request is described otherwise
PYTHON = "{}.{}".format(*sys.version_info)  # each minor version has a bytecode of its own

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(paths.PACKAGE), "<frozen")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(_describe(value, ())).encode()).hexdigest()[:12]


def is_own(function: Any) -> bool:
    return isinstance(function, FunctionType) and not function.__code__.co_filename.startswith(_LIBRARIES)


def is_whole(function: Any) -> bool:
    """Whether it is a notebook's own function, and reads nothing that is None, as what a replay leaves unopened is."""
    return is_own(function) and all(value is not None for _, value in _values_read(function))


def given(spec: Any) -> dict[str, Any]:
    """A dataclass's fields that are not at their defaults, without those that are no part of its repr."""
    found = {}
    for field in fields(spec):
        value = getattr(spec, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if field.repr and not _is_default(value, default):
            found[field.name] = value
    return found


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(default, tuple | list | dict) and not default:
        return isinstance(value, Sized) and not len(value)
    return isinstance(equal := value == default, bool | np.bool_) and bool(equal)


def _describe(value: Any, above: tuple[int, ...]) -> Any:
    if id(value) in above:
        return "itself"
    describe = functools.partial(_describe, above=(*above, id(value)))
    match value:
        case str() | Path() if not (isinstance(value, str) and value.isidentifier()) and (file := files.named(value)):
            return files.digest(file)
        case np.generic() | np.ndarray():
            return describe(value.tolist())
        case float() if value.is_integer():
            return int(value)
        case None | int() | float() | str():
            return value
        case Mapping():
            return sorted(([describe(key), describe(item)] for key, item in value.items()), key=json.dumps)
        case Set():
            return sorted(map(describe, value), key=json.dumps)
        case list() | tuple():
            return list(map(describe, value))
        case pd.DataFrame() | pd.Series() | pd.Index():
            return pd.DataFrame(value).to_csv()
        case ModuleType():
            return value.__name__
        case functools.partial():
            return describe([value.func, value.args, value.keywords])
        case MethodType():
            return describe([value.__func__, value.__self__])
        case staticmethod() | classmethod():
            return describe(value.__func__)
        case property():
            return describe(value.fget)
        case CodeType():
            return [[step.opname, describe(step.argval)] for step in dis.get_instructions(value)]
        case _ if callable(value) and "__wrapped__" in getattr(value, "__dict__", {}):
            return describe(value.__wrapped__)
        case FunctionType() if not value.__code__.co_filename.startswith(_LIBRARIES):
            return describe([value.__code__, value.__defaults__, value.__kwdefaults__, dict(_values_read(value))])
        case type() if _is_users(value):
            own = {name: item for name, item in vars(value).items() if callable(item) or not name.startswith("_")}
            return describe([value.__bases__, own])
        case FunctionType() | type():
            return value.__name__
        case _ if _is_users(type(value)) or isinstance(value, SimpleNamespace):
            return describe([type(value), object.__getstate__(value) or {}])  # its __dict__ and its slots
        case _ if is_dataclass(value):
            return describe(given(value))
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _is_users(kind: type) -> bool:
    try:
        return not inspect.getfile(kind).startswith(_LIBRARIES)
    except (TypeError, OSError):  # built in, or made in a cell
        return kind.__module__ == "__main__"


def _values_read(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The outer names that a function reads. Of `p.rows` it is the rows that count, and not all of `p`."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    enclosing = {}
    for name, cell in cells:
        try:
            enclosing[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    for code in _with_nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            scope = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": enclosing}.get(step.opname, {})
            if scope and step.argval in scope:
                name, value = step.argval, scope[step.argval]
                for then in steps[at + 1 :]:
                    if then.opname not in ("LOAD_ATTR", "LOAD_METHOD") or not _holds(value, then.argval):
                        break
                    name, value = f"{name}.{then.argval}", vars(value)[then.argval]
                yield name, value


def _holds(owner: Any, name: str) -> bool:
    if isinstance(owner, ModuleType) and str(vars(owner).get("__file__") or "<frozen").startswith(_LIBRARIES):
        return False
    return name in getattr(owner, "__dict__", {})


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
