"""The field's standard MDPs."""

from jaxpg.envs.chains import (
    deep_sea,
    forest,
    river_swim,
    short_corridor,
    six_arms,
    vanishing_gradient_chain,
)
from jaxpg.envs.grids import cliff_walking, four_rooms, grid_world, sutton_barto_grid
from jaxpg.envs.random import bandit, garnet

__all__ = [
    "bandit",
    "cliff_walking",
    "deep_sea",
    "forest",
    "four_rooms",
    "garnet",
    "grid_world",
    "river_swim",
    "short_corridor",
    "six_arms",
    "sutton_barto_grid",
    "vanishing_gradient_chain",
]
