"""The base class of everything that is passed to compiled code."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import ClassVar, NamedTuple, Self, TypeVar, cast, dataclass_transform

import jax
from jaxtyping import Array, Float, Int

T = TypeVar("T")
Number = float | Float[Array, ""]
"""A setting: a Python float on the host, and a traced scalar in compiled code."""
Whole = int | Int[Array, ""]
Converter = Callable[[str, object], object]
"""Given a field's name and the user's value, it checks the value and returns what to keep."""
_REQUIRED = dataclasses.MISSING


def field(
    *,
    default: T | object = _REQUIRED,
    convert: Converter | None = None,
    static: bool = False,
    kw_only: bool = False,
    stored_as: str | None = None,
    derived: bool = False,
) -> T:  # type: ignore[type-var]
    """Declare a field of a `Component`.

    Args:
        default: Its default value.
        convert: Applied to the value when the component is made.
        static: Whether it is part of the compiled program.
        kw_only: Whether it must be passed by keyword.
        stored_as: Its name in checkpoints, if that is not the field's own. Set it on a rename.
        derived: Whether it follows from the other fields, so that checkpoints leave it out.
    """
    metadata = {"convert": convert, "static": static, "stored_as": stored_as, "derived": derived}
    return cast(T, dataclasses.field(default=default, kw_only=kw_only, metadata=metadata))


def static(*, default: T | object = _REQUIRED) -> T:  # type: ignore[type-var]
    """Mark a field that sets a shape or a Python branch. A new value compiles again.

    Args:
        default: The field's default value.

    Returns:
        A dataclass field.
    """
    return field(default=default, static=True)


class Meaning(NamedTuple):
    """How checkpoints know one of jaxpg's own algorithms or parts."""

    name: str
    """It never changes, whatever the class is called."""
    version: int
    """It goes up whenever the same settings come to give other runs."""


@dataclass_transform(frozen_default=True, field_specifiers=(field, static, dataclasses.field))
class Component:
    """Subclasses are frozen dataclasses and pytrees.

    Their numbers and arrays are traced, so new values compile nothing and can be swept.
    Strings, functions and fields marked `static()` are part of the compiled program.
    """

    _meaning: ClassVar[Meaning | None] = None
    """None for a user's class, which is known by what it computes instead."""
    _layout: ClassVar[list[tuple[str, object, bool]]]
    """Each field's name, its key in the pytree, and whether it is static."""

    def __init_subclass__(cls, stored_as: str | None = None, version: int = 1) -> None:
        cls._meaning = Meaning(stored_as, version) if stored_as else None
        _inherit_declarations(cls)
        dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in vars(cls))(cls)
        cls.__init__ = _converting(cls.__init__)  # type: ignore[method-assign]
        cls._layout = [
            (
                each.name,
                jax.tree_util.GetAttrKey(stored_name(each)),
                bool(each.metadata.get("static")),
            )
            for each in fields(cls)
        ]
        jax.tree_util.register_pytree_with_keys(cls, _flatten, cls._unflatten)

    def replace(self, **changes: object) -> Self:
        """Return a copy with some fields changed."""
        declared = {each.name: each for each in fields(self)}
        if unknown := changes.keys() - declared.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}.")
        changed = copy.copy(self)
        vars(changed).update(changes)
        _convert(changed, (declared[name] for name in changes))
        return changed

    @classmethod
    def _unflatten(cls, structure: Hashable, children: Iterable[object]) -> Self:
        names, fixed = cast(tuple[tuple[str, ...], tuple[tuple[str, object], ...]], structure)
        component = object.__new__(cls)
        vars(component).update(fixed, **dict(zip(names, children, strict=True)))
        return component


def fields(component: Component | type[Component]) -> tuple[dataclasses.Field[object], ...]:
    """`dataclasses.fields`."""
    return dataclasses.fields(component)  # type: ignore[arg-type]


def stored_name(declared: dataclasses.Field[object]) -> str:
    """A field's name in checkpoints."""
    return declared.metadata.get("stored_as") or declared.name


def is_code(value: object) -> bool:
    """Whether a field's value is a function, or something else that is called as one."""
    return callable(value) and not isinstance(value, Component)


def _inherit_declarations(cls: type[Component]) -> None:
    """Let a subclass give a field a new default, as `batch_size = 4`, and keep all else."""
    for name, inherited in getattr(cls, "__dataclass_fields__", {}).items():
        default = vars(cls).get(name, _REQUIRED)
        if inherited.metadata and not isinstance(default, dataclasses.Field | type(_REQUIRED)):
            cls.__annotations__ = inspect.get_annotations(cls) | {name: inherited.type}
            setattr(
                cls, name, field(default=default, kw_only=inherited.kw_only, **inherited.metadata)
            )


def _converting(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def initialise_and_convert(self: Component, *args: object, **kwargs: object) -> None:
        initialise(self, *args, **kwargs)
        _convert(self, fields(self))

    return initialise_and_convert


def _convert(component: Component, declared: Iterable[dataclasses.Field[object]]) -> None:
    for each in declared:
        if convert := each.metadata.get("convert"):
            value = convert(stored_name(each), getattr(component, each.name))
            object.__setattr__(component, each.name, value)


def _flatten(component: Component) -> tuple[list[tuple[object, object]], Hashable]:
    names, children, fixed = [], [], []
    for name, key, is_static in component._layout:
        value = getattr(component, name)
        if is_static or isinstance(value, str) or is_code(value):
            fixed.append((name, value))
        else:
            names.append(name)
            children.append((key, value))
    return children, (tuple(names), tuple(fixed))
