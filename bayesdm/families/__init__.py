"""The families of response, by name."""

from bayesdm.families.bernoulli import Bernoulli
from bayesdm.families.beta import Beta
from bayesdm.families.binomial import Binomial
from bayesdm.families.categorical import Categorical
from bayesdm.families.detection_scale import DetectionScale
from bayesdm.families.family import Family
from bayesdm.families.gamma import Gamma
from bayesdm.families.gaussian import Gaussian
from bayesdm.families.generalised_gamma import GeneralisedGamma
from bayesdm.families.hurdle import HurdleFamily
from bayesdm.families.links import LINKS
from bayesdm.families.lognormal import Lognormal
from bayesdm.families.negative_binomial import NegativeBinomial
from bayesdm.families.ordered_beta import OrderedBeta, PercentCover
from bayesdm.families.ordinal import Ordinal
from bayesdm.families.point_process import PointProcess
from bayesdm.families.poisson import Poisson
from bayesdm.families.poisson_lognormal import PoissonLognormal
from bayesdm.families.student_t import StudentT
from bayesdm.families.truncated import TruncatedNegativeBinomial, TruncatedPoisson
from bayesdm.families.tweedie import Tweedie
from bayesdm.families.unknown import Unknown
from bayesdm.families.zero_inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from bayesdm.support.labels import listing, suggestion

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Bernoulli,
        Beta,
        Binomial,
        Categorical,
        DetectionScale,
        Gamma,
        Gaussian,
        GeneralisedGamma,
        HurdleFamily,
        Lognormal,
        NegativeBinomial,
        OrderedBeta,
        Ordinal,
        PercentCover,
        PointProcess,
        Poisson,
        PoissonLognormal,
        StudentT,
        TruncatedNegativeBinomial,
        TruncatedPoisson,
        Tweedie,
        Unknown,
        ZeroInflatedNegativeBinomial,
        ZeroInflatedPoisson,
    )
}


def register_family[F: type[Family]](family: F) -> F:
    """Let `family=` name a subclass of `Family`. Do so again before loading a fit that uses it.

    Examples
    --------
    >>> import bayesdm as bd
    >>> from scipy import stats
    >>> @bd.register_family
    ... class Exponential(bd.Family):
    ...     name, links = "exponential", ("log",)
    ...
    ...     def distribution(self, mean, parameters=None, size=None):
    ...         return stats.expon(scale=mean)
    """
    FAMILIES[family.name] = family
    return family


def family_named(name: str, link: str | None = None) -> Family:
    """A registered family, with this link or else its first."""
    if name not in FAMILIES:
        raise ValueError(
            f"There is no family {name!r}. {suggestion(name, FAMILIES)} One of your own needs "
            "bayesdm.register_family first."
        )
    kind = FAMILIES[name]
    if link is not None and link not in kind.links:
        raise ValueError(f"The {name} family takes the link {listing(kind.links)}, not {link!r}.")
    return kind(LINKS[link or kind.links[0]])


def parameter_names() -> dict[str, bool]:
    """Those of all the families, a user's own included, and whether each is a vector."""
    return {
        name: bool(getattr(prior, "shape", ()))
        for family in map(family_named, FAMILIES)
        for name, prior in family.parameters.items()
        if prior
    }
