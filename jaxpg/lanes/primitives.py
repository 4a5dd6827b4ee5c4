"""The operations that the interpreter has special rules for, as JAX primitives.

Outside the interpreter each is the plain function that defines it here: that function gives its
machine code, its derivative and, unless it has a rule of its own, its `vmap`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypedDict

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Bool, Float, Int, Shaped

Aval = jax.core.ShapedArray
Axes = Sequence[int | None]


class _Indexing(TypedDict):
    mode: str
    wrap_negative_indices: bool


UNCHECKED = _Indexing(mode="promise_in_bounds", wrap_negative_indices=False)
COMBINERS: dict[str, Callable[[Array, Array], Array]] = {
    "set": lambda old, new: new,
    "add": jnp.add,
    "multiply": jnp.multiply,
    "min": jnp.minimum,
    "max": jnp.maximum,
}
"""How `update_p` can combine an entry with a new value, by the names that `array.at` has."""


def _primitive(name: str, plain: Callable[..., Array], shape: Callable[..., Aval]) -> Primitive:
    def derivative(primals: list[Array], tangents: list[Array], **params: object) -> object:
        zeros = tuple(map(ad.instantiate_zeros, tangents))
        return jax.jvp(functools.partial(plain, **params), tuple(primals), zeros)

    def batched(arrays: list[Array], axes: Axes, **params: object) -> tuple[Array, int]:
        return jax.vmap(functools.partial(plain, **params), tuple(axes))(*arrays), 0

    primitive = Primitive(f"jaxpg_{name}")
    primitive.def_impl(plain)
    primitive.def_abstract_eval(shape)
    mlir.register_lowering(primitive, mlir.lower_fun(plain, multiple_results=False))
    ad.primitive_jvps[primitive] = derivative
    _set_vmap(primitive, batched)
    return primitive


def _mark(name: str) -> Primitive:
    """A primitive that returns its arguments."""
    primitive = Primitive(f"jaxpg_{name}")
    primitive.multiple_results = True
    primitive.def_impl(lambda *arrays: arrays)
    primitive.def_abstract_eval(lambda *shapes: shapes)
    mlir.register_lowering(primitive, lambda context, *arrays: arrays)
    ad.primitive_jvps[primitive] = lambda primals, tangents: (primitive.bind(*primals), [*tangents])
    _set_vmap(primitive, lambda arrays, axes: (primitive.bind(*arrays), axes))
    return primitive


def _set_vmap(primitive: Primitive, rule: Callable[..., object]) -> None:
    def with_axis(axis: object, arrays: list[Array], axes: Axes, **params: object) -> object:
        if all(each is None for each in axes):
            found = primitive.bind(*arrays, **params)
            return found, [None] * len(found) if primitive.multiple_results else None
        return rule(arrays, axes, **params)

    batching.fancy_primitive_batchers[primitive] = with_axis


def _like_first(first: Aval, *others: Aval, **params: object) -> Aval:
    return Aval(first.shape, first.dtype)


def gather_rows(table: Shaped[Array, "n ..."], index: Int[Array, "..."]) -> Shaped[Array, "..."]:
    """XLA clamps an unsigned index in half the time, and `table[index]` would make it signed."""
    unsigned, row = jnp.asarray(index).astype(jnp.uint32)[..., None], table.shape[1:]
    numbers = lax.GatherDimensionNumbers(
        tuple(range(index.ndim, index.ndim + len(row))), (0,), (0,)
    )
    return lax.gather(table, unsigned, numbers, (1, *row), mode=UNCHECKED["mode"])


def _accumulate(
    table: Float[Array, "n"],
    index: Int[Array, "..."],
    values: Float[Array, "..."],
    interleaved: int = 1,
) -> Float[Array, "n"]:
    return jnp.asarray(table).at[index.astype(jnp.uint32)].add(values, **UNCHECKED)


def _update(
    table: Shaped[Array, "n"],
    index: Int[Array, "..."],
    values: Shaped[Array, "..."],
    active: Bool[Array, "..."],
    combine: str,
    interleaved: int = 1,
) -> Shaped[Array, "n"]:
    entries = jnp.asarray(table).at[jnp.where(active, index, len(table))]
    return getattr(entries, combine)(values, mode="drop", wrap_negative_indices=False)


lookup_p = _primitive("lookup", gather_rows, lambda table, index: Aval(index.shape, table.dtype))
accumulate_p = _primitive("accumulate", _accumulate, _like_first)
update_p = _primitive("update", _update, _like_first)
multiply_add_p = _primitive("multiply_add", lambda a, b, c: a * b + c, _like_first)

materialize_p = _primitive("materialize", lax.optimization_barrier, _like_first)
ad.deflinear2(materialize_p, lambda cotangent, _: [cotangent])
_set_vmap(materialize_p, lambda arrays, axes: (materialize_p.bind(*arrays), axes[0]))

max_over_lanes_p = _primitive("max_over_lanes", jnp.asarray, _like_first)
_set_vmap(max_over_lanes_p, lambda arrays, _: (max_over_lanes_p.bind(arrays[0].max()), None))

kernel_p = _mark("kernel")
"""It marks the call whose results pass through it as a kernel."""
materialize_words_p = _mark("materialize_words")
