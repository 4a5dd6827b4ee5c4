"""REINFORCE as it is usually written in JAX: `vmap` of `scan`, `categorical` and `grad`.

It has a fixed horizon and step, and computes no regret.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Table = Float[Array, "S A"]


@functools.partial(jax.jit, static_argnames=("seeds", "episodes", "steps"))
def run(
    transitions: Float[Array, "S A S"],
    rewards: Table,
    discount: float,
    seeds: int,
    episodes: int,
    steps: int,
) -> Float[Array, "seeds S A"]:
    """Each run's final logits."""
    log_transitions, powers = jnp.log(transitions), discount ** jnp.arange(steps)

    def episode(logits: Table, key: PRNGKeyArray) -> tuple[Table, None]:
        def step(state: Array, key: PRNGKeyArray) -> tuple[Array, tuple[Array, Array]]:
            for_action, for_state = jax.random.split(key)
            action = jax.random.categorical(for_action, logits[state])
            return jax.random.categorical(for_state, log_transitions[state, action]), (
                state,
                action,
            )

        keys = jax.random.split(key, steps + 1)
        start = jax.random.randint(keys[0], (), 0, len(rewards))
        _, pairs = jax.lax.scan(step, start, keys[1:])
        to_go = jax.lax.cumsum(powers * rewards[pairs], reverse=True)
        gradient = jax.grad(lambda x: jax.nn.log_softmax(x)[pairs] @ to_go)(logits)
        return logits + 0.01 * gradient, None

    def train(key: PRNGKeyArray) -> Table:
        return jax.lax.scan(episode, jnp.zeros_like(rewards), jax.random.split(key, episodes))[0]

    return jax.vmap(train)(jax.random.split(jax.random.key(0), seeds))
