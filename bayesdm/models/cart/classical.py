"""The classical tree of a CART model: growing it, and keeping it in a fit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesdm.forest.format import check_forest
from bayesdm.formula.preparation import Training
from bayesdm.models.cart.settings import CartSettings
from bayesdm.models.weights import prevalence_weights, settled_prevalence
from bayesdm.posterior.fit import Fit
from bayesdm.samplers.greedy.draws import Bootstrap, FixedMeans, FixedShares, TreeSource
from bayesdm.samplers.greedy.growth import grow, root_risk
from bayesdm.samplers.greedy.pruning import (
    CpTable,
    cp_table,
    cross_validate_cp,
    prune,
    random_folds,
)
from bayesdm.samplers.greedy.sorted_rows import Sample, presort
from bayesdm.samplers.greedy.tree import NODE, RULE, Tree
from bayesdm.support.warning import warn

GROUP = "cart"
_NODE_FIELDS, _RULE_FIELDS = NODE.names or (), RULE.names or ()


@dataclass(frozen=True)
class Classical:
    """The tree as it was grown, its cp table, and the row of that table at which to prune."""

    grown: Tree
    table: CpTable
    chosen: int
    # (row,): the user's, before any prevalence is imposed.
    case_weights: np.ndarray
    # Why the pruned tree has no split, and what to do about it; otherwise empty.
    note: str

    @property
    def cp(self) -> float:
        return float(self.table.cp[self.chosen])

    @property
    def pruned(self) -> Tree:
        return prune(self.grown, self.cp)

    def to_group(self) -> xr.Dataset:
        tree = self.grown
        arrays: dict[str, Any] = {name: ("node", tree.nodes[name].copy()) for name in _NODE_FIELDS}
        arrays |= {name: (("node", "slot"), tree.rules[name].copy()) for name in _RULE_FIELDS}
        arrays |= {name: ("subtree", column) for name, column in self.table._asdict().items()}
        arrays["value"] = (("node", "output"), tree.value)
        arrays["case_weights"] = ("obs", self.case_weights)
        if tree.level_side.size:
            arrays["level_side"] = (("node", "slot", "level"), tree.level_side)
        return xr.Dataset(arrays, attrs={"chosen": self.chosen, "note": self.note})

    @classmethod
    def of(cls, fit: Fit) -> Self:
        if GROUP not in fit.idata.children:
            raise ValueError(
                f"This needs the classical tree of a CART fit, and the fit is of "
                f"{fit.specification['model']}. Fit bayesdm.CART to the same table."
            )
        group = fit.idata[GROUP]
        arrays = {name: array.to_numpy().copy() for name, array in group.data_vars.items()}
        shape = arrays["feature"].shape
        nodes, rules = np.zeros(shape[0], NODE), np.zeros(shape, RULE)
        for records, names in ((nodes, _NODE_FIELDS), (rules, _RULE_FIELDS)):
            for name in names:
                records[name] = arrays[name]
        level_side = arrays.get("level_side", np.empty((*shape, 0), np.int8))
        tree = Tree(nodes, arrays["value"], rules, level_side)
        check_forest(tree.as_forest(), len(fit.design.predictors))
        table = CpTable(*(arrays[name] for name in CpTable._fields))
        chosen, note = int(group.attrs["chosen"]), str(group.attrs["note"])
        return cls(tree, table, chosen, arrays["case_weights"], note)


def grow_classical(
    spec: CartSettings, training: Training, quiet: bool = False
) -> tuple[Classical, TreeSource]:
    """The classical tree, and the source of the draws that go with it."""
    design, y = training.design, training.y
    sample = presort(training.rows.x, y, len(design.classes or ()), design.unordered_levels)
    weights = given = case_weights(spec, training)
    if (prevalence := settled_prevalence(spec.prevalence, training)) is not None:
        weights = prevalence_weights(y, given, prevalence)
    risk = root_risk(sample, weights)
    grown = grow(sample, weights, spec.limits, spec.cp * risk)
    table = cp_table(grown, spec.cp)
    if spec.xval:
        folds = fold_numbers(spec, training)
        table = cross_validate_cp(table, sample, weights, spec.limits, risk, folds)
    chosen = table.choose(spec.prune)
    note = "" if table.nsplit[chosen] else _why_no_split(spec, sample, weights, table)
    if note and not quiet:
        warn(note)
    classical = Classical(grown, table, chosen, given, note)
    if spec.structure == "bootstrap":
        within_classes = prevalence is not None
        return classical, Bootstrap(sample, weights, spec.limits, classical.cp, within_classes)
    fixed = FixedShares if sample.classes else FixedMeans
    return classical, fixed(classical.pruned, sample, weights)


def case_weights(spec: CartSettings, training: Training) -> np.ndarray:
    if spec.weights is None:
        return np.ones(len(training.y))
    return training.table[spec.weights].to_numpy(float, copy=True)


def fold_numbers(spec: CartSettings, training: Training) -> np.ndarray:
    if isinstance(spec.xval, str):
        return training.table[spec.xval].factorize()[0]
    strata = training.y if training.design.classes else np.zeros(len(training.y))
    return random_folds(strata, max(spec.xval, 1), np.random.default_rng(spec.fold_seed))


def _why_no_split(spec: CartSettings, sample: Sample, weights: np.ndarray, table: CpTable) -> str:
    rows, limits = len(weights), spec.limits
    if rows < max(limits.minsplit, 2 * limits.minbucket):
        cause = (
            f"{rows} rows are too few for minsplit={limits.minsplit} and "
            f"minbucket={limits.minbucket}. Lower them."
        )
    elif len(table.cp) == 1:
        cause = f"no branch lowers the error by cp={spec.cp:g} for each split. Lower cp."
    else:
        milder = "'min' or 'none'" if table.choose("min") else "'none'"
        cause = (
            "in cross-validation no tree clearly beat the root, so all splits were pruned. "
            f"Set prune={milder} to see them."
        )
        if weights.mean() < 0.99:
            cause += " Weights below 1 widen the standard error, so scale them to a mean of 1."
    if sample.classes and spec.prevalence is None:
        shares = np.bincount(sample.y.astype(int), weights) / weights.sum()
        if shares.min() < 0.6 / sample.classes:
            remedy = "Set prevalence=0.5" if sample.classes == 2 else "Use weights="
            cause += (
                f" The rarest class is only {shares.min():.1%} of the data, and a split counts "
                f"only if it changes a predicted class. {remedy} to weight the classes equally."
            )
    return f"The classical tree has no splits, and predicts one value everywhere: {cause}"
