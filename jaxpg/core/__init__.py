"""Pure JAX functions, each written for one run: bits, sampling, rollouts and evaluation."""
