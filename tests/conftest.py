"""Fixtures that several test files use."""

import gc

import jax
import pytest

gc.set_threshold(100_000)  # tracing makes so many objects that collecting took a tenth of the time


@pytest.fixture
def compilations(caplog):
    """A function that counts what has been compiled since it was last called."""

    def count():
        found = sum("Finished XLA compilation" in message for message in caplog.messages)
        caplog.clear()
        return found

    before = jax.config.jax_log_compiles
    jax.config.update("jax_log_compiles", True)
    yield count
    jax.config.update("jax_log_compiles", before)


@pytest.fixture
def updates(monkeypatch):
    """The updates made, one entry for each chunk."""
    from jaxpg.running.worker import Worker

    made, advance = [], Worker.advance

    def counted(worker, program, tile, seconds):
        done = advance(worker, program, tile, seconds)
        made.append((done.tile.update - tile.update) * tile.runs)
        return done

    monkeypatch.setattr(Worker, "advance", counted)
    return made


@pytest.fixture
def gpu(monkeypatch):
    """jaxpg believes that there is a GPU, and the CPU runs the programs that it makes for it.

    The list that this returns gets the layout of each chunk.
    """
    from jaxpg.running import hardware
    from jaxpg.running.worker import Worker

    layouts, advance = [], Worker.advance

    def watched(worker, program, tile, seconds):
        layouts.append(tile.layout)
        return advance(worker, program, tile, seconds)

    monkeypatch.setattr(Worker, "advance", watched)
    monkeypatch.setattr(hardware, "default_platform", lambda: "cuda")
    monkeypatch.setattr(hardware, "devices_of", lambda _: jax.local_devices(backend="cpu")[:1])
    return layouts
