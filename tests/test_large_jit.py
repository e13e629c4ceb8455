"""Large arrays under a user's own jit, where some releases of jaxlib give wrong sums."""

import jax
import numpy as np

import picasso
from picasso import observables


def test_a_product_fused_into_a_long_sum_is_right():
    random = np.random.default_rng(0)
    rows, matrix = (random.normal(size=(count, 3)).astype("f") for count in (40_001, 3))
    squares = jax.jit(jax.vmap(lambda row: ((matrix @ row) ** 2).sum()))(rows)
    np.testing.assert_allclose(squares, ((rows @ matrix.T) ** 2).sum(axis=1), rtol=1e-3, atol=1e-5)


def test_a_whole_catalogue_under_jit_matches_its_parts():
    halos, radii = picasso.Catalog(m200c=np.geomspace(1e13, 1e15, 40_001), z=0.3), np.array([0.1, 1.0])
    whole = jax.jit(lambda halos: observables.compton_y(halos, radii))(halos)
    np.testing.assert_allclose(whole[::1000], observables.compton_y(halos[::1000], radii), rtol=1e-3)
