"""The idle instructions that keep short loops vectorised."""

import re

import jax
import numpy as np
import pytest

from jaxpg.core.precision import DOUBLE, default_float
from jaxpg.lanes import ops
from jaxpg.lanes.interpreter import Options, map_program


def swapped_and_negated(pair):
    """Three turns of a loop whose bodies are as short as they can be."""

    def turn(_, pair):
        return ops.materialize(-pair[1]), -pair[0]

    return ops.kernel(lambda: ops.loop(0, 3, turn, pair))


def compiled_for(pair):
    program = jax.make_jaxpr(swapped_and_negated)(tuple(array[..., 0] for array in pair))
    lanes, options = pair[0].shape[-1], Options.for_platform("cpu")
    mapped = jax.jit(lambda pair: map_program(program, pair, [True, True], lanes, options))
    return mapped.lower(pair).compile()


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ballast_changes_no_bit(dtype):
    limits = np.finfo(dtype)
    awkward = np.array([0.0, -0.0, np.inf, np.nan, limits.max, limits.smallest_subnormal], dtype)
    pair = np.resize(awkward, (5, 16)), np.resize(-awkward[::-1], (5, 16))
    with default_float(DOUBLE):
        first, second = compiled_for(pair)(pair)
    assert np.asarray(first).tobytes() == (-pair[1]).tobytes()
    assert np.asarray(second).tobytes() == (-pair[0]).tobytes()


@pytest.mark.parametrize(("lanes", "needed"), [(4, False), (8, True), (16, True), (32, False)])
def test_ballast_survives_compilation_and_only_where_it_is_needed(lanes, needed):
    pair = (np.ones((5, lanes), np.float32),) * 2
    text = compiled_for(pair).as_text()
    assert bool(re.search(rf"s32\[5,{lanes}\]\S* xor\(", text)) == needed
