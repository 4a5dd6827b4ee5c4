"""The fixed rule by which a CPU updates whole tables, or only the visited states' rows.

All the choices give the same runs, bit for bit.
"""

from collections.abc import Iterable

from jaxpg.agents.agent import Agent
from jaxpg.agents.player import Player
from jaxpg.agents.probing import holds_users_code
from jaxpg.core import rows
from jaxpg.mdps.mdp import MDP
from jaxpg.running.metric import Metric

SMALL_TABLE = 256
"""Up to this many pairs, finding the visited rows costs more than it saves."""
LARGE_TABLE = 2048
"""Past this many pairs, episodes that can end are taken to visit few of them."""
HUGE_TABLE = 8192
"""Past this many, the tables of a whole tile do not fit a core's cache."""


def with_layout(player: Player, agent: Agent, mdp: MDP, metrics: Iterable[Metric]) -> Player:
    """The player, told how to update. `agent` is its agent with the settings as plain numbers."""
    states, pairs = mdp.num_states, mdp.available.size
    steps = min(agent.longest_horizon(mdp.discount) + 1, mdp.max_steps or states)
    visits_few = (steps <= states // 2 and pairs > SMALL_TABLE) or (
        mdp.episodic and pairs > LARGE_TABLE
    )
    # Only a whole table can be marked as diverged when a user's horizon overruns its buffer.
    may_overrun = holds_users_code(agent.horizon if agent.shares_horizon else agent)
    if not (agent.learns_by_rows and agent.batch_size == 1 and visits_few) or may_overrun:
        return player
    tracked = any(metric.tracks_policy for metric in metrics)
    apart = pairs > HUGE_TABLE and not tracked
    grouped = apart and not mdp.episodic and steps >= 2 * rows.GROUP
    return player.replace(
        by_rows=True, keeps_policy=tracked, runs_apart=apart, rows_in_groups=grouped
    )
