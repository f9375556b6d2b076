"""What became of one species, arranged for the sentences and the templates of a report."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from bayesdm.plot.names import SCORE_NAMES
from bayesdm.posterior.new_data import names_a_time
from bayesdm.study.folder import Record
from bayesdm.study.plan import StudyPlan
from bayesdm.study.quantities import in_a_sentence
from bayesdm.study.report import wording
from bayesdm.study.steps import Outcome
from bayesdm.validate.scoring import LOWER_IS_BETTER

type Facts = dict[str, Any]

# A gap between two models of more standard errors than this is hardly chance, given three folds.
CLEAR_GAP = 2
HIGH_VIF = 10  # Dormann et al. 2013


class Statement(NamedTuple):
    text: str
    section: str  # of the report, where the evidence is


@dataclass(frozen=True)
class Results:
    plan: StudyPlan
    outcome: Outcome

    @property
    def main(self) -> str:
        return self.plan.main_model

    @cached_property
    def fits(self) -> dict[str, Facts]:
        """Of each model that was fitted."""
        records = {name: self.outcome.get(name, "fit") for name in self.plan.models}
        return {name: record.facts for name, record in records.items() if record}

    @property
    def fit(self) -> Facts:
        """Of the main model; empty if that failed."""
        return self.fits.get(self.main, {})

    def step(self, *place: str) -> Record | None:
        """Of the main model."""
        return self.outcome.get(self.main, *place)

    def facts(self, *place: str) -> Facts:
        return record.facts if (record := self.step(*place)) else {}

    @property
    def has_draws(self) -> bool:
        return self.fit.get("draw_kind", "point") != "point"

    @property
    def background_points(self) -> int:
        """A ready table may hold its own, which only a fit has counted."""
        data, fit = self.outcome.data, self.fit or next(iter(self.fits.values()), {})
        if points := data.get("background", {}).get("points"):
            return points
        has_own = "background" in data or fit.get("is_intensity")
        return fit["rows"] - fit["presences"] if has_own and fit.get("is_binary") else 0

    @property
    def records(self) -> int:
        """The training rows that are neither background nor of a survey beside it."""
        return self.outcome.data["rows"] - self.background_points - self.outcome.data["surveyed"]

    @property
    def interval(self) -> str:
        return f"{wording.percent(self.plan.study.ci_prob)} interval"

    def estimate(
        self, row: Facts, unit: str = "", spelt: Callable[[float], str] = wording.rounded
    ) -> str:
        """A mean, with its interval if it has one."""
        mean = f"{spelt(row['mean'])} {unit}".strip()
        if pd.isna(row.get("lower")):
            return mean
        return f"{mean} ({self.interval} {spelt(row['lower'])} to {spelt(row['upper'])})"

    def share(self, row: Facts) -> str:
        return self.estimate(row, spelt=wording.whole_percent)

    @property
    def times_found(self) -> int | None:
        """The rows or sites with the species, if the response tells."""
        presences = self.fit.get("presences")
        return self.fit.get("above_zero") if presences is None else presences

    @property
    def response(self) -> str:
        """Its name within a sentence."""
        name = (self.fit or next(iter(self.fits.values())))["response"]
        label = self.outcome.data.get("labels", {}).get(name, {})
        return in_a_sentence(name, label.get("long_name"))

    @property
    def quantity(self) -> str:
        """What the main model predicts, within a sentence."""
        return self.quantity_of(self.fit)

    def quantity_of(self, facts: Facts) -> str:
        """Of a model or of a step, with the response called by its label."""
        response = re.escape((self.fit or next(iter(self.fits.values())))["response"])
        pattern = rf"^(expected|probability of) {response}(?=$| where )"
        text = re.sub(pattern, lambda found: f"{found[1]} {self.response}", facts["quantity"])
        return re.sub(r"(?i)^(probability of) (present|seen|found)$", r"\1 presence", text)

    def held(self, with_times: bool = True) -> str:
        """A clause on the values that every cell of the map was given, or nothing."""
        fixed = self.plan.study.layers.fixed if self.plan.study.layers else {}
        values = [
            f"{self.named(name)} at {wording.setting(value)}"
            for name, value in fixed.items()
            if name in self.fit["columns"] and (with_times or not names_a_time(name))
        ]
        return f" with {wording.series(values)}" if values else ""

    @property
    def period(self) -> str:
        """The years of the data, if they are known."""
        years = self.outcome.data.get("years")
        return " to ".join(map(str, sorted({years["first"], years["last"]}))) if years else ""

    @property
    def pooled_years(self) -> int:
        """How many years the main model does not tell apart; 0 if it does, or if there is one."""
        years = self.outcome.data.get("years")
        if not years or years["count"] < 2 or years["column"] in self.fit.get("columns", ()):
            return 0
        # With layers by year, each record has the conditions of its own year.
        return 0 if self.facts("map").get("beyond_by_step") else years["count"]

    @property
    def projected(self) -> list[str]:
        names = self.plan.projections
        return [name for name in names if self.outcome.within(self.main, "projection", name)]

    def has_term(self, role: str, fit: Facts | None = None) -> bool:
        """Whether any part of a model, by default the main one, has a term of this role."""
        parts = _with_members(self.fit if fit is None else fit)
        return any(term["role"] == role for part in parts for term in part.get("terms", ()))

    @cached_property
    def predictors(self) -> dict[str, Facts]:
        """Those of all the models, by name. A part may have seen less of one than the whole."""
        found: dict[str, Facts] = {}
        for fit in filter(None, [self.fit, *self.fits.values()]):
            for part in _with_members(fit):
                for predictor in part["predictors"]:
                    found.setdefault(predictor["name"], predictor)
        return found

    @property
    def leading_predictors(self) -> list[str]:
        """In order of importance, those whose interval is clear of zero."""
        rows = self.facts("importance").get("rows", [])
        return [row["predictor"] for row in rows if row["lower"] > 0]

    @property
    def failed_checks(self) -> dict[str, str]:
        """What is amiss, by each test of the residuals that the main model fails."""
        tests = self.facts("residuals").get("tests", ())
        return {row["test"]: row["advice"] for row in tests if row["advice"]}

    @property
    def collinear(self) -> dict[str, float]:
        """The variance inflation of each predictor that the others nearly determine."""
        training = self.outcome.get("training")
        rows = training.facts.get("collinearity", []) if training else []
        return {row["predictor"]: row["vif"] for row in rows if row["vif"] > HIGH_VIF}

    @property
    def has_uncorrected_bias(self) -> bool:
        """Whether the records are presences alone, and nothing stands for where people looked."""
        background = self.outcome.data.get("background")
        if background is None or self.plan.background_rows is not None:
            return False
        return not (background.keys() & {"target_group", "bias"} or self.has_term("bias"))

    def label(self, predictor: str) -> str:
        return self.predictors.get(predictor, {}).get("long_name") or predictor

    def named(self, predictor: str) -> str:
        return in_a_sentence(predictor, self.label(predictor))

    def scores_among(self, found: Collection[str]) -> list[str]:
        """In the order of a table, without those that repeat another or would mislead."""
        skipped = ["log_score"] if "log_loss" in found else []
        if "deviance_explained" in self.held_out.get(self.main, {}):
            skipped += ["r2", "rmse", "mae"]
        return [name for name in SCORE_NAMES if name in found and name not in skipped]

    def score(self, value: Any, error: float | None = None) -> str:
        """Scores of a numeric response are in its units, which may be small."""
        decimals = 3 if self.fit.get("is_binary") else None
        if error is None:
            return wording.number(value, decimals)
        return wording.with_error(value, error, decimals)

    @cached_property
    def held_out(self) -> dict[str, Facts]:
        """The scores of each model that has any, best first, with the folds that it `won`."""
        if (comparison := self.outcome.get("comparison")) is None:
            return {}
        lead = comparison.facts["lead"]
        by_fold = pd.DataFrame(comparison.facts["by_fold"])
        scores = by_fold.pivot_table(lead, "fold", "model").dropna()
        merit = -scores if lead in LOWER_IS_BETTER else scores
        if merit.empty:
            return {}
        ranking = merit.mean().sort_values(ascending=False, kind="stable").index
        behind = merit.rsub(merit[ranking[0]], axis=0)
        table = pd.DataFrame(comparison.facts["rows"]).set_index("model", drop=False)
        table = table.loc[ranking].assign(
            lead=lead,
            name=SCORE_NAMES.get(lead, lead),
            folds=len(scores),
            score=scores.mean(),
            se=scores.sem(),
            won=merit.eq(merit.max(axis=1), axis=0).sum(),
            behind_best=behind.mean(),
            behind_best_se=behind.sem(),
            is_clearly_behind=(behind.mean() > CLEAR_GAP * behind.sem()) & (len(scores) > 2),
        )
        return {row["model"]: row for row in table.to_dict("records")}

    def held_out_error(self, score: str) -> float:
        """The standard error of the main model's mean over the folds."""
        rows = self.outcome.records["comparison",].facts["by_fold"]
        return pd.Series([row[score] for row in rows if row["model"] == self.main]).sem()


def _with_members(fit: Facts) -> Iterator[Facts]:
    yield fit
    for member in fit.get("members", {}).values():
        yield from _with_members(member)
