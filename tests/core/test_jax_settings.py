import jax
import jax.numpy as jnp
import numpy as np

from evopolicy.compiled.gradients import descend, start_descent


def test_training_is_cached_without_changing_the_users_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("EVOPOLICY_CACHE", str(tmp_path))
    before, folders = dict(jax.config.values), []

    def loss(weight, target):
        folders.append(jax.config.jax_compilation_cache_dir)
        return jnp.sum((weight - target) ** 2)

    weight = np.zeros(1, np.float32)
    descend(loss, weight, start_descent(weight), (np.ones(1, np.float32),), np.ones(1, np.float32))
    assert folders == [str(tmp_path / "jax")]
    assert jax.config.values == before
    assert jax.config.jax_compilation_cache_dir is None
