"""An algorithm's settings as plain data, to store with results and to compare."""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpg.core.component import Component

_LIBRARIES = {"builtins", "chex", "jax", "jaxlib", "jaxpg", "numpy", "optax"}


def describe(value: Any, path: str = "", seen: tuple[int, ...] = ()) -> dict[str, Any]:
    """A flat dict of JSON values. Arrays and the user's own code stand in it as digests."""
    name, parts = _split(value) if id(value) not in seen else ("itself", {})
    found = {} if name is ... or not path else {path: name}
    for key, part in parts.items():
        found |= describe(part, f"{path}.{key}" if path else str(key), (*seen, id(value)))
    return found


def digest(data: Any) -> str:
    """A short name for JSON data or bytes."""
    raw = data if isinstance(data, bytes) else json.dumps(data, sort_keys=True).encode()
    return hashlib.sha256(raw).hexdigest()[:16]


def label(value: Any) -> str:
    """A short, stable name for a value on a grid."""
    if isinstance(value, Component):
        given = [
            f"{field.name}={label(getattr(value, field.name))}"
            for field in dataclasses.fields(value)  # type: ignore[arg-type]
            if describe(getattr(value, field.name), "x") != describe(field.default, "x")
        ]
        return type(value).__name__ + f"({', '.join(given)})" * bool(given)
    if value is None or isinstance(value, str | int | float | np.generic):
        return str(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {label(item)}" for key, item in value.items()) + "}"
    if inspect.isfunction(value) and not value.__closure__ and value.__name__ != "<lambda>":
        return value.__name__
    return f"{getattr(value, '__name__', type(value).__name__)} {digest(describe(value, 'x'))[:6]}"


def _split(value: Any) -> tuple[Any, Mapping[Any, Any]]:
    """What stands for `value` itself (`...` for nothing), and its parts."""
    if value is None or isinstance(value, str | bool | int | float):
        return value, {}
    if isinstance(value, Mapping):
        return ..., value
    if isinstance(value, list | tuple):
        return ..., dict(enumerate(value))
    if isinstance(value, functools.partial):
        return "partial", {"function": value.func, "args": value.args, **value.keywords}
    if inspect.ismethod(value):
        return "method", {"function": value.__func__, "self": value.__self__}
    if inspect.isfunction(function := inspect.unwrap(value)):
        return function.__qualname__, _function_parts(function)
    if inspect.isclass(value) or inspect.ismodule(value):
        return value.__name__, {}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return (
            f"array{list(array.shape)} {digest(array.tobytes())}" if array.ndim else array.item(),
            {},
        )
    methods = {
        name: member
        for base in reversed(type(value).__mro__)
        if _is_own(base)
        for name, member in vars(base).items()
        if inspect.isfunction(member) and (name == "__call__" or not name.startswith("__"))
    }
    if isinstance(value, Component) or (_is_own(type(value)) and hasattr(value, "__dict__")):
        return type(value).__name__, vars(value) | methods
    return _literal(value), methods


def _is_own(thing: Any) -> bool:
    return (thing.__module__ or "").partition(".")[0] not in _LIBRARIES


def _function_parts(function: Any) -> dict[str, Any]:
    parts = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that was never assigned
            parts[name] = cell.cell_contents
    if not _is_own(function):
        return parts
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    text = [
        (
            code.co_code.hex(),
            code.co_names,
            [_literal(c) for c in code.co_consts if not inspect.iscode(c)],
        )
        for code in codes
    ]
    names = (
        i.argval for code in codes for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"
    )
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
    return {"code": digest(text), "defaults": defaults, **used, **parts}


def _literal(constant: Any) -> str:
    return repr(sorted(map(repr, constant)) if isinstance(constant, set | frozenset) else constant)
