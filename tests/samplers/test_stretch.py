import numpy as np
from scipy import special, stats

from bayesdm.families import family_named
from bayesdm.families.priors import HalfStudentT
from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.stretch import Stretch
from bayesdm.samplers.likelihood import Likelihood


def test_a_stretch_keeps_the_joint_distribution_of_parameters_and_data():
    """From the prior and data simulated under it, a right update gives the prior again."""
    rng, family = np.random.default_rng(0), family_named("bernoulli", "logit")
    slope = Block("slope", rng.normal(size=(12, 2)), mean=0.5, sd=1.5)
    groups = Block("groups", np.eye(4).repeat(3, axis=0), sd_prior=HalfStudentT(2.0))
    nu, stretches = groups.sd_prior.in_pymc()[1]["nu"], Stretch.among([slope, groups])
    found, moves = [], []
    for sd in 2 * np.abs(rng.standard_t(nu, 2000)):
        deviations = {slope: rng.normal(0, 1.5, 2), groups: rng.normal(0, sd, 4)}
        eta = slope.basis @ (0.5 + deviations[slope]) + groups.basis @ deviations[groups]
        likelihood = Likelihood(family, 1.0 * (rng.random(12) < special.expit(eta)))
        sds = {slope: np.zeros(0), groups: np.array([sd])}
        roots = {block: block.precision_root(sds[block]) for block in sds}
        for stretch in stretches:
            eta = stretch.draw(eta, deviations, sds, roots, likelihood, rng)
        whitened = roots[groups][0, 0] * deviations[groups][0]
        found.append([sds[groups][0] / 2, deviations[slope][0] / 1.5, whitened])
        moves.append(np.log(sds[groups][0] / sd))
    sd, *normals = np.transpose(found)
    assert stats.kstest(2 * stats.t(nu).cdf(sd) - 1, "uniform").pvalue > 0.01
    assert min(stats.kstest(values, "norm").pvalue for values in normals) > 0.01
    assert abs(np.mean(moves)) < 0.07 and np.std(moves) > 0.5
    expected = slope.basis @ (0.5 + deviations[slope]) + groups.basis @ deviations[groups]
    np.testing.assert_allclose(eta, expected)
