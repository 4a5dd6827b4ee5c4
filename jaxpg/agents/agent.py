"""The boundary between the runner and an algorithm."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray, PyTree

from jaxpg.agents.batch import Batch
from jaxpg.agents.context import Context
from jaxpg.agents.horizons import FixedHorizon, Horizon, horizon_rule
from jaxpg.agents.task import Task
from jaxpg.core import converters
from jaxpg.core.bits import Purpose, Stream
from jaxpg.core.component import Component, field
from jaxpg.core.policy import Table
from jaxpg.core.steps import Window
from jaxpg.mdps.mdp import MDP

if TYPE_CHECKING:
    from jaxpg.agents.probing import Calls, Samples

MAX_BATCH = 2**16


class Guarantee(NamedTuple):
    """What a theorem says of an agent on an MDP."""

    failures: tuple[str, ...]
    """The conditions that do not hold."""
    bound: Float[np.ndarray, "E"] | None
    """If all do, the bound on regret at each count of episodes."""


class RowUpdate(NamedTuple):
    """What is left of `learn` to do in each state that a batch visited."""

    state: PyTree
    sums: PyTree
    """Tables that are 0 but for those states' rows."""
    tables: PyTree
    """Any others that `function` reads."""
    function: Callable[[PyTree, PyTree, PyTree, Task], PyTree]
    """From one state's rows of those three, and a task of that state alone, to its new rows."""


class Agent(Component):
    """Any algorithm. Subclass it with `init`, `policy` and `learn`, written for one run.

    The runner plays a batch of episodes with the agent's policy, measures its regret, and hands
    it to `learn`. The other methods have defaults that suit most agents.

    Attributes:
        horizon: An episode has at most the steps 0 to H. An integer or a `Horizon`; by default
            the MDP's own length, or else the paper's equation (10).
        batch_size: The episodes that each policy plays.
    """

    horizon: Horizon = field(default=None, convert=horizon_rule, kw_only=True)
    batch_size: int = field(
        default=1, convert=converters.whole(1, MAX_BATCH), static=True, kw_only=True
    )

    needs_model: ClassVar[bool] = False
    """Whether `task` should hold the model."""
    counts_successors: ClassVar[bool] = False
    """Whether the task and the batches should have what `Counts` needs."""
    context_type: ClassVar[type[Context]] = Context
    """What metrics are given."""

    def init(self, task: Task, key: PRNGKeyArray) -> PyTree:
        """The state before the first episode.

        Args:
            task: What the agent may know of the MDP.
            key: A `jax.random` key of this run.

        Returns:
            Any pytree of arrays.
        """
        raise NotImplementedError(f"{type(self).__name__} must define init(task, key).")

    def policy(self, state: PyTree, task: Task) -> Table:
        """The policy that plays the next batch.

        Args:
            state: From `init` or the last `learn`.
            task: What the agent may know of the MDP.

        Returns:
            (S, A) probabilities, with 0 for unavailable actions.
        """
        raise NotImplementedError(f"{type(self).__name__} must define policy(state, task).")

    def learn(self, state: PyTree, batch: Batch, task: Task, key: PRNGKeyArray) -> PyTree:
        """Learn from a batch.

        Args:
            state: The state whose policy played.
            batch: The episodes that it played.
            task: What the agent may know of the MDP.
            key: A `jax.random` key of this run and this batch.

        Returns:
            The next state, with the same shapes.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define learn(state, batch, task, key)."
        )

    def for_mdp(self, mdp: MDP) -> Self:
        """Check the agent against an MDP, and fill in the defaults that depend on it.

        It runs on the host. An override calls this one too.
        """
        return self.with_horizon_for(mdp, truncation=0.5)

    def with_horizon_for(self, mdp: MDP, truncation: float) -> Self:
        """The agent with its horizon rule made ready. Equation (10) reads `truncation`."""
        horizon = self.horizon
        if mdp.max_steps and not horizon.stated:
            horizon = FixedHorizon(mdp.max_steps - 1)
        return self.replace(horizon=horizon.prepare(mdp.discount, truncation))

    def reward_map(self, mdp: MDP) -> tuple[float, float]:
        """The shift and scale that turn the user's rewards into the learner's."""
        return 0.0, 1.0

    def guarantee(self, mdp: MDP, episodes: Int[np.ndarray, "E"]) -> Guarantee | None:
        """What the paper's theorem says of this agent. None if it is not about such agents."""
        return None

    def longest_horizon(self, discount: float) -> int:
        """The greatest H that an episode can have, on the host."""
        return self.horizon.longest()

    def batch_window(self, task: Task, stream: Stream) -> Window:
        """The steps to play in a batch. `stream.episode` counts the batches so far."""
        horizon = self.horizon.draw(stream.episode, stream.draw(Purpose.HORIZON)[0])
        return Window(jnp.int32(0), horizon, horizon)

    def episode_window(self, usual: Window, task: Task, stream: Stream) -> Window:
        """The steps to play in one episode, given those of its batch."""
        return usual

    @property
    def learns_by_rows(self) -> bool:
        """Whether an update need touch only the visited states, on the host.

        If so, every array of the state has a first axis S, `learn` changes only the rows of the
        states visited, and `policy` makes each row from the same row of the state.
        """
        return False

    def empty_sums(self, task: Task) -> PyTree:
        """The tables of zeros that `row_update` is given."""
        return ()

    def row_update(
        self, state: PyTree, sums: PyTree, batch: Batch, task: Task, key: PRNGKeyArray
    ) -> RowUpdate:
        """`learn` for an agent that `learns_by_rows`, in time that does not depend on S."""
        return RowUpdate(self.learn(state, batch, task, key), sums, (), lambda row, *_: row)

    @property
    def shares_horizon(self) -> bool:
        """Whether all episodes of a batch have one horizon."""
        return type(self).episode_window is Agent.episode_window

    @property
    def learns_exactly(self) -> bool:
        """Whether runs have no sampling noise, so that float64 regret is worth all its digits."""
        return self.needs_model

    @property
    def policy_is_trusted(self) -> bool:
        """Whether `policy` is jaxpg's own code, whose rows need no checking as the run goes."""
        return self._meaning is not None

    def _probe(self, samples: "Samples") -> "Calls":
        return {
            "init": lambda: self.init(samples.task, samples.key),
            "policy": lambda: self.policy(samples.state, samples.task),
            "learn": lambda: self.learn(samples.state, samples.batch, samples.task, samples.key),
            "batch_window": lambda: self.batch_window(samples.task, samples.stream),
            "episode_window": lambda: self.episode_window(
                samples.window, samples.task, samples.stream
            ),
        }
