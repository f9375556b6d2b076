"""The additive sampler against posteriors found by quadrature or in closed form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special, stats

from bayesdm.families import family_named
from bayesdm.families.priors import HalfStudentT
from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive import layout, tuning
from bayesdm.samplers.additive.sampler import AdditiveSampler
from bayesdm.samplers.additive.system import System
from bayesdm.samplers.likelihood import Likelihood

PRIOR = HalfStudentT(1.0)


def indicators(index, values=1.0):
    return sparse.csr_array((np.ones(len(index)) * values, (np.arange(len(index)), index)))


def sample(blocks, likelihood, draws=2500, before_run=lambda sampler: None):
    sampler = AdditiveSampler(blocks, likelihood, np.random.default_rng(1), warmup=200)
    kept = []
    for _ in range(200 + draws):
        before_run(sampler)
        sampler.run()
        kept.append({**sampler.parameters(), "dispersion": likelihood.parameters})
    expected = sum(block.basis @ kept[-1][block.name] for block in blocks)
    np.testing.assert_allclose(sampler.values(), expected, atol=1e-8)
    return {name: np.array([draw[name] for draw in kept[200:]]) for name in kept[0]}


def assert_follows(draws, grid, log_density):
    """The mean within 0.12 sd and the sd within 10%: about four Monte Carlo errors."""
    weights = special.softmax(log_density)
    mean = (weights * grid).sum()
    sd = np.sqrt((weights * (grid - mean) ** 2).sum())
    assert draws.mean() == pytest.approx(mean, abs=0.12 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.1)


def on_log_grid(prior, values):
    return np.vectorize(prior.log_density)(values) + np.log(values)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 40), max_size=3), st.sampled_from([1, 3, 40]), st.integers(0, 99))
def test_the_factor_is_that_of_the_dense_precision(group_counts, columns, seed):
    rng = np.random.default_rng(seed)
    blocks = [Block("x", rng.normal(size=(60, columns)), sd=rng.uniform(1, 2, columns))]
    blocks += [Block("g", indicators(rng.integers(count, size=60))) for count in group_counts]
    [plan] = layout.plan_layouts(blocks)
    system, curvature = System(plan), rng.random(60)
    basis, prior = np.zeros((60, system.size)), np.zeros(system.size)
    for block, places in system.places.items():
        basis[:, places], prior[places] = block.basis @ np.eye(block.size), block.sd**-2.0
    lower = np.linalg.cholesky(2 * basis.T * curvature @ basis + np.diag(prior))
    roots = {block: block.precision_root(np.zeros(0)) for block in blocks}
    factor, x = system.factor(system.gram(curvature), 2, roots, None), rng.normal(size=system.size)
    np.testing.assert_allclose(system.times(x), basis @ x)
    np.testing.assert_allclose(lower @ factor.solve(x), x)
    np.testing.assert_allclose(lower.T @ factor.solve_transposed(x), x)
    np.testing.assert_allclose(factor.times_transposed(x), lower.T @ x)
    assert factor.log_determinant == pytest.approx(np.log(lower.diagonal()).sum())


def test_gaussian_groups_and_noise_match_their_marginal_likelihood():
    rng = np.random.default_rng(0)
    group = np.arange(45) % 30
    y = 3 + rng.normal(size=30)[group] + 0.5 * rng.normal(size=45)
    likelihood = Likelihood.with_defaults(family_named("gaussian"), y)
    blocks = [Block("a", np.ones((45, 1)), mean=2), Block("g", indicators(group), sd_prior=PRIOR)]
    draws = sample(blocks, likelihood)

    tau, sigma = np.meshgrid(np.geomspace(0.05, 3, 50), np.geomspace(0.1, 2, 40))
    density = on_log_grid(PRIOR, tau) + on_log_grid(likelihood.dispersion_prior, sigma)
    for i in np.ndindex(tau.shape):
        covariance = 1 + tau[i] ** 2 * (group == group[:, None]) + sigma[i] ** 2 * np.eye(45)
        square = (y - 2) @ np.linalg.solve(covariance, y - 2)
        density[i] -= (square + np.linalg.slogdet(covariance)[1]) / 2
    assert_follows(draws["g_sd"], tau, density)
    assert_follows(draws["dispersion"], sigma, density)


@pytest.mark.parametrize(
    ("name", "link", "groups"),
    [("bernoulli", "logit", 1000), ("bernoulli", "cloglog", 30), ("poisson", "log", 30)],
)
def test_the_sd_of_small_groups_matches_quadrature(name, link, groups):
    rng, family = np.random.default_rng(0), family_named(name, link)
    group = np.repeat(np.arange(groups), 3)
    eta = 1.5 * rng.normal(size=groups)[group]
    y = family.simulate(family.mean(eta), None, None, rng).astype(float)
    draws = sample([Block("g", indicators(group), sd_prior=PRIOR)], Likelihood(family, y))

    tau, z = np.linspace(0.02, 5, 150), np.linspace(-6, 6, 301)
    patterns, counts = np.unique(y.reshape(-1, 3), axis=0, return_counts=True)
    rows = family.log_density(np.outer(tau, z), patterns[..., None, None]).sum(axis=1)
    density = counts @ special.logsumexp(rows - z**2 / 2, axis=-1)
    assert_follows(draws["g_sd"], tau, density + np.vectorize(PRIOR.log_density)(tau))


@pytest.mark.parametrize("name", ["negative_binomial", "gamma"])
def test_the_dispersion_moves_with_the_sd(name):
    rng, family = np.random.default_rng(3), family_named(name)
    group = np.repeat(np.arange(25), 3)
    y = family.simulate(np.exp(1.5 * rng.normal(size=25))[group], 2.0, None, rng).astype(float)
    likelihood = Likelihood.with_defaults(family, y)
    # A count says little of its dispersion, which keeps one effective draw in fifteen.
    count = 12_000 if family.is_discrete else 2500
    draws = sample([Block("g", indicators(group), sd_prior=PRIOR)], likelihood, count)

    tau, shape = np.geomspace(0.5, 4, 40), np.geomspace(0.2, 3000, 80)[:, None]
    effect = np.linspace(-9, 9, 400)
    rows = family.log_density(effect, y.reshape(25, 3, 1, 1), shape).sum(axis=1)
    density = np.log(np.exp(rows) @ stats.norm.pdf(effect[:, None], 0, tau) + 1e-300).sum(axis=0)
    density += on_log_grid(PRIOR, tau) + on_log_grid(likelihood.dispersion_prior, shape)
    assert_follows(draws["g_sd"], tau, density)
    assert_follows(np.log(draws["dispersion"]), np.log(shape), density)


def test_a_student_t_prior_holds_a_separated_slope():
    x = np.linspace(-1, 1, 12)
    family, y = family_named("bernoulli"), (x > 0).astype(float)
    block = Block("b", x[:, None], mean=1, sd=2, degrees=5)
    draws = sample([block], Likelihood(family, y), draws=6000)["b"][:, 0]
    slope = np.linspace(-10, 300, 6000)
    density = family.log_density(slope[:, None] * x, y).sum(axis=1) + stats.t.logpdf(slope, 5, 1, 2)
    assert_follows(np.arcsinh(draws), np.arcsinh(slope), density)


def test_a_positive_slope_and_a_heavy_tailed_one_match_quadrature():
    rng, family = np.random.default_rng(0), family_named("poisson")
    a = rng.normal(size=30)
    b = a + 0.5 * rng.normal(size=30)
    y = rng.poisson(np.exp(0.7 * b)).astype(float)
    blocks = [Block("a", a[:, None], is_positive=True), Block("b", b[:, None], sd=0.05, degrees=3)]
    draws = sample(blocks, Likelihood(family, y))
    first, second = np.meshgrid(np.arange(0.005, 2, 0.01), np.arange(-1, 2, 0.01))
    density = family.log_density(first[..., None] * a + second[..., None] * b, y).sum(axis=-1)
    density += stats.norm.logpdf(first) + stats.t.logpdf(second, 3, scale=0.05)
    assert_follows(draws["a"], first, density)
    assert_follows(draws["b"], second, density)


def test_paths_without_a_kick_keep_a_skewed_posterior(monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_STEPS", 0.25)
    family, y = family_named("poisson"), np.array([0.0, 1, 2])
    draws = sample([Block("a", np.ones((3, 1)), sd=3)], Likelihood(family, y), draws=5000)
    grid = np.linspace(-6, 4, 400)
    density = family.log_density(grid[:, None], y).sum(axis=1) + stats.norm.logpdf(grid, 0, 3)
    assert_follows(draws["a"], grid, density)


def test_redrawing_the_data_between_runs_leaves_the_prior():
    """Geweke's (2004) test, with rows switched on and off as in an occupancy model."""
    rng, family = np.random.default_rng(0), family_named("bernoulli", "probit")
    likelihood = Likelihood(family, np.zeros(6), weights=np.ones(6))

    def redraw(sampler):
        likelihood.y[:] = rng.random(6) < family.mean(sampler.values())
        likelihood.weights = (rng.random(6) < 0.5).astype(float)

    draws = sample([Block("a", np.ones((6, 1)), mean=0.5, sd=0.6)], likelihood, 4000, redraw)
    grid = np.linspace(-4, 5, 200)
    assert_follows(draws["a"], grid, stats.norm.logpdf(grid, 0.5, 0.6))


def test_crossed_blocks_that_are_drawn_apart_match_the_closed_form(monkeypatch):
    monkeypatch.setattr(layout, "_CHEAP_OPERATIONS", 0)
    rng = np.random.default_rng(0)
    blocks = [Block(name, indicators(rng.integers(20, size=200))) for name in "ab"]
    blocks.append(Block("c", np.ones((200, 1)), sd=5))
    assert len(layout.plan_layouts(blocks)) == 2
    y = rng.normal(size=200) + 2
    draws = sample(blocks, Likelihood(family_named("gaussian"), y, parameters=1.0))
    basis = np.hstack([block.basis @ np.eye(block.size) for block in blocks])
    covariance = np.linalg.inv(basis.T @ basis + np.diag([1] * 40 + [1 / 25]))
    found, sd = np.hstack([draws[name] for name in "abc"]), np.sqrt(covariance.diagonal())
    np.testing.assert_allclose((found.mean(axis=0) - covariance @ basis.T @ y) / sd, 0, atol=0.12)
    np.testing.assert_allclose(found.std(axis=0), sd, rtol=0.1)


def test_nested_groups_and_slopes_share_a_narrow_band():
    plot = np.random.default_rng(0).integers(6000, size=20_000)
    bases = indicators(plot), indicators(plot, 0.5), indicators(plot // 3)
    [plan] = layout.plan_layouts([Block("g", basis) for basis in bases])
    assert plan.border_size == 0
    assert plan.bandwidth < 8


def test_a_shift_is_drawn_as_an_intercept_would_be():
    rng, family = np.random.default_rng(0), family_named("poisson")
    y = np.array([0.0, 1, 4, 2])
    sampler = AdditiveSampler([], Likelihood(family, y), rng, warmup=50, shifts=True)
    levels = [0.0]
    for _ in range(2000):
        levels.append(levels[-1] + sampler.run(np.full(4, levels[-1]), (-1 - levels[-1], 0.7)))
    grid = np.linspace(-4, 4, 200)
    density = family.log_density(grid[:, None], y).sum(axis=1) + stats.norm.logpdf(grid, -1, 0.7)
    assert_follows(np.array(levels[50:]), grid, density)
    np.testing.assert_allclose(sampler.values(), 0, atol=1e-9)
