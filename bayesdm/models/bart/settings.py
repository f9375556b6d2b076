"""The settings of a sum of trees, which `BART` describes."""

from dataclasses import dataclass

from bayesdm.models.additive import AdditiveSpecification


@dataclass(frozen=True, repr=False, kw_only=True)
class BartSettings(AdditiveSpecification):
    trees: int = 200
    k: float | None = None
    alpha: float = 0.95
    beta: float | None = None
    cuts: str = "quantile"
    max_cuts: int = 100
    family: str | None = None
    link: str | None = None
    trials: str | None = None
    weights: str | None = None
    weighting: str | None = None
    sampler: str | None = None
    center: float | None = None
    scale: float | None = None
    sigma_guess: float | None = None
    sigma_df: float = 3
    sigma_quantile: float = 0.9
    group_scale: float | None = None
    sparse: bool | None = None

    @property
    def chosen_sampler(self) -> str:
        return self.sampler or "backfit"
