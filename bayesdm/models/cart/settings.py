"""The settings of a single tree, which `CART` describes."""

from dataclasses import dataclass

from bayesdm.models.specification import FormulaSpecification
from bayesdm.samplers.greedy.growth import Limits


@dataclass(frozen=True, repr=False, kw_only=True)
class CartSettings(FormulaSpecification):
    method: str | None = None
    minsplit: int | None = None
    minbucket: int | None = None
    cp: float = 0.01
    maxdepth: int = 30
    xval: int | str = 10
    fold_seed: int = 0
    prune: str = "1se"
    weights: str | None = None
    prevalence: float | None = None
    structure: str = "bootstrap"

    column_settings = ("weights", "xval")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("method", (None, "class", "anova"))
        self._check_choice("prune", ("1se", "min", "none"))
        self._check_choice("structure", ("bootstrap", "fixed"))
        self._check_number("minsplit", 1, whole=True)
        self._check_number("minbucket", 1, whole=True)
        self._check_number("maxdepth", 1, 30, whole=True)
        self._check_number("fold_seed", 0, whole=True)
        self._check_number("cp", 0, 1)
        self._check_number("prevalence", 0, 1, strict=True)
        if not isinstance(self.weights, str | None):
            raise ValueError("weights must be the name of a column. Add the weights to the table.")
        if not isinstance(self.xval, str):
            self._check_number("xval", 0, whole=True)
        if self.xval == 1 or (not self.xval and self.prune != "none"):
            raise ValueError(
                "Pruning needs xval to be 2 or more, or a column of folds. To skip "
                "cross-validation, set xval=0 and prune='none'."
            )

    @property
    def limits(self) -> Limits:
        """minsplit, minbucket and maxdepth, with rpart's defaults filled in."""
        minsplit = self.minsplit or (3 * self.minbucket if self.minbucket else 20)
        minbucket = self.minbucket or max(round(minsplit / 3), 1)
        return Limits(int(minsplit), int(minbucket), int(self.maxdepth))
