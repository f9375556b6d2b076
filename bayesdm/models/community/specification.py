"""A joint model of many species, which learn from one another."""

import json
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families.family import Family
from bayesdm.formula.columns import require_columns, without_attrs
from bayesdm.formula.encoding import encode_response
from bayesdm.formula.preparation import Training
from bayesdm.formula.response import refuse_faults
from bayesdm.models.bart.specification import BART
from bayesdm.models.chains import Plan, term_blocks
from bayesdm.models.community.columns import OwnColumns
from bayesdm.models.community.plan import CommunityPlan, without_own_terms
from bayesdm.models.community.records import Recorded
from bayesdm.models.community.responses import RESPONSES, Responses
from bayesdm.models.community.sites import sites_of
from bayesdm.models.community.traits import as_traits, trait_matrix
from bayesdm.models.community.visits import Visited
from bayesdm.models.composite.occupancy import Occupancy
from bayesdm.models.composite.parts import written_out
from bayesdm.models.levels import constant_presence, constant_species
from bayesdm.models.regression.specification import GLM
from bayesdm.models.sampling import Sampling
from bayesdm.models.specification import Specification
from bayesdm.models.subtables import Subtables
from bayesdm.posterior.diagnostics import warn_if_unreliable
from bayesdm.posterior.fit import Fit
from bayesdm.records.meaning import CELL_COLUMN, ONE_PER_CELL_COLUMN, has_background
from bayesdm.support.labels import Label, listing
from bayesdm.support.nodata import without_nodata_codes
from bayesdm.support.warning import warn

_MOST_FACTORS = 12
_COUNTS, _RECORDS = "poisson_lognormal", "point_process"
# Each factor's forest is this many times smaller than that of one species, and reaches this far.
_FEWER_TREES, _REACH = 4, 2.0
_SETTINGS_OF_ONE_SPECIES = ("trials", "weights", "ar1", "priors", "center", "scale")


class Surveyed(NamedTuple):
    """The sites that a community can be fitted to."""

    # The model inside, with its family and link settled.
    model: BART | GLM | Occupancy
    # Of the sites, or for `Occupancy` of the visits.
    training: Training
    # A column for each species.
    responses: pd.DataFrame
    # For each row that was given, the position of its site, or -1 if that is left out.
    site_of_row: np.ndarray


@dataclass(frozen=True, repr=False)
class Community(Specification):
    """A joint species distribution model, in which rare species learn from the rest.

    Each species has coefficients that are pooled over all species, and loadings on a few factors.
    A factor is the sum of the formula's trees, smooths, groups and fields, plus noise at each site,
    which makes species co-occur. Fit it with `species=` or `by=`. Every analysis then gives that
    dimension, and predicts each species averaged over the noise.

    Parameters
    ----------
    each
        A `BART` or a `GLM`. With a `GLM`, the formula's plain terms are the pooled coefficients.
        With `BART`, those are a line and a square of each predictor, and each factor has a quarter
        of its `trees`. Presences and the family "ordinal" take the probit link. Counts, whether
        "poisson" or "negative_binomial", are overdispersed by a lognormal error. Records and
        background are point processes, which share any `bias()` and have no noise. It may also be
        an `Occupancy` of such a model and a regression with plain terms, which is pooled too.
    traits
        A table with a row for each species, which its index or its first column names. Species'
        coefficients and loadings are then pooled about a regression on its columns. A category
        with more than five levels, such as a genus, is a random effect.
    factors
        The most factors; those that the data do not need are shrunk away. By default 12, or the
        number of species if that is fewer.
    site
        For a long table, a column that names each site, if the other columns leave that unclear.

    Examples
    --------
    >>> import bayesdm as bd
    >>> plots, traits = bd.datasets.virtual_community(100, 4)
    >>> model = bd.Community(bd.BART("present ~ bio1 + bio12", trees=20))
    >>> fit = model.fit(plots, species=traits.index, draws=50, thin=4, random_seed=1)
    >>> dict(bd.predict(fit, plots[:3])["mean"].sizes)
    {'species': 4, 'obs': 3}

    References
    ----------
    Ovaskainen et al. (2017), Ecology Letters 20, 561-576.
    Huang and Wand (2013), Bayesian Analysis 8, 439-452.
    """

    each: BART | GLM | Occupancy
    _: KW_ONLY
    traits: Any = None
    factors: int | None = None
    site: str | None = None

    title = "a joint species distribution model"
    citation = "Ovaskainen et al. 2017"
    column_settings = ("site",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.traits is not None:
            object.__setattr__(self, "traits", as_traits(self.traits))
        self._check_number("factors", 1, 100, whole=True)
        self._check_text("site")
        if not isinstance(self.each, BART | GLM | Occupancy):
            raise ValueError(
                f"A Community holds a BART or a GLM, or an Occupancy of those, not {self.each!r}. "
                "For another model, fit the species separately with its own fit(table, species=)."
            )
        mapped, *detection = self._parts
        for part in self._parts:
            stated = [name for name in _SETTINGS_OF_ONE_SPECIES if getattr(part, name, None)]
            if stated or part.asked_sampler == "pgbart":
                raise ValueError(
                    f"A Community cannot use {(*stated, 'sampler')[0]}=. Leave it out."
                )
            if not part.parsed_formula.has_intercept:
                raise ValueError("Each species has an intercept. Remove the 0 or -1.")
        if any(isinstance(part, BART) or part.parsed_formula.terms for part in detection):
            raise ValueError(
                "In a Community, detection is a regression with plain terms, such as "
                "Logistic('seen ~ poly(day, 2) + observer'). Rewrite it so."
            )
        if mapped.family or mapped.link or detection:
            self._in_family(mapped.family or "bernoulli")

    @property
    def _parts(self) -> list[Any]:
        """The model that has the factors, and then any of detection."""
        return list(self.each.parts.values()) if isinstance(self.each, Occupancy) else [self.each]

    @property
    def parts_by_visit(self) -> tuple[str, ...]:
        return self.each.parts_by_visit

    @property
    def named_columns(self) -> dict[str, str]:
        return self.each.named_columns | super().named_columns

    def __repr__(self) -> str:
        text = super().__repr__()
        return text.replace(repr(self.traits), f"<{listing(self.traits)}>") if self.traits else text

    def _in_family(self, name: str) -> BART | GLM | Occupancy:
        """The model inside, in the family and link that it is fitted with."""
        name, model = _COUNTS if name in ("poisson", "negative_binomial") else name, self._parts[0]
        if name not in (*RESPONSES, _RECORDS):
            raise ValueError(
                "A Community's family is 'bernoulli', 'poisson', 'ordinal' or 'point_process', "
                f"not {name!r}. Recode the response as one of those, or fit the species separately."
            )
        link = "log" if name in (_COUNTS, _RECORDS) else "probit"
        if model.link not in (None, link) or getattr(model, "named_case", None):
            raise ValueError(f"A Community has the {link} link. Use BART or GLM, without link=.")
        if link == "probit" and model.parsed_formula.has("offset"):
            raise ValueError(
                "An offset in a Community is for counts, with family='poisson'. For the effort "
                "behind presences or classes, write linear(log(effort))."
            )
        if name != _RECORDS and model.parsed_formula.has("bias"):
            raise ValueError("bias() is for records with a background, not for surveys. Remove it.")
        model = model.replace(family=name, link=None if name == _RECORDS else link)
        return self.each.replace(occupancy=model) if isinstance(self.each, Occupancy) else model

    def alike_for(self, responses: pd.Series) -> Self:
        """Numbers with more than two values are counts, unless the model names a family."""
        if isinstance(self.each, Occupancy) or self.each.family:
            return self
        if responses.dtype.kind not in "iuf" or responses.nunique() < 3:
            return self
        if self.each.link or (responses % 1 != 0).any() or responses.min() < 0:
            raise ValueError(
                f"{self.response!r} is neither presences nor counts. For classes of cover, give "
                "the model inside family='ordinal'. Otherwise recode it as presence."
            )
        warn(
            f"{self.response!r} is fitted as counts. Give the model inside family='poisson' to "
            "confirm that, or family='ordinal' for classes of cover."
        )
        return self.replace(each=self.each.replace(family="poisson"))

    def _takes_records(self, table: pd.DataFrame) -> bool:
        """From the table of any one species."""
        family, has_records = self._parts[0].family, has_background(table, self.response)
        if has_records and (family not in (None, _RECORDS) or isinstance(self.each, Occupancy)):
            raise ValueError(
                "The zeros of this table are background, which a Community fits as a point "
                "process. Give it a BART or a GLM, without family=."
            )
        return has_records or family == _RECORDS

    def _settled(self, responses: pd.Series, has_records: bool) -> BART | GLM | Occupancy:
        family = _RECORDS if has_records else self.alike_for(responses)._parts[0].family
        return self._in_family(family or "bernoulli")

    def in_family(self, family: Family) -> Self:
        return self.replace(each=self.each.in_family(family))

    def with_choices_of(self, fit: Fit) -> Self:
        """A fit holds only the columns that it read."""
        if isinstance(each := self.each, Occupancy):
            parts = {
                k: written_out(v, fit.component(k).whole_design) for k, v in each.parts.items()
            }
            return self.replace(each=each.with_parts(parts), site=None)
        formula = replace(each.parsed_formula, products=fit.design.products)
        each = each.replace(formula=str(formula)).in_family(fit.family)
        return self.replace(each=each, site=None)

    def prepare(self, table: pd.DataFrame) -> Training:
        """The rows of one species."""
        require_columns(table, [self.response])
        responses = table[self.response].dropna()
        return self._settled(responses, self._takes_records(table)).prepare(table)

    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        raise ValueError(
            "A Community needs all its species at once. Give species=, the columns of a wide "
            "table, or by=, the column that names them in a long one."
        )

    def fit_each(self, tables: Subtables, sampling: Sampling) -> xr.DataTree:
        model, training, given, site_of_row = self.read(tables)
        failed, constants = _left_out(given)
        if len(species := tuple(name for name in given if name not in failed)) < 2:
            raise _too_few_species(species)
        y = np.array([_encoded(training, given[name]) for name in species])
        y = narrow if np.array_equal(narrow := y.astype(np.float32), y, equal_nan=True) else y
        responses: Responses
        if isinstance(model, Occupancy):
            responses = Visited.of(species, y, model.prepared(training.table))
            model = model.occupancy
        elif training.design.family.is_intensity:
            responses = Recorded.of(species, y, training, tables, site_of_row)
        else:
            responses = RESPONSES[training.design.family.name](species, y, training)
        plan = CommunityPlan(
            _factor_plan(model, responses.training),
            self.factors or min(_MOST_FACTORS, len(species)),
            responses,
            OwnColumns.of(responses.training),
            trait_matrix(self.traits or {}, species),
            tables.by,
        )
        if failed:
            warn(
                f"{len(failed):,} of {given.shape[1]:,} species do not vary among the sites, and "
                f"are left out: {listing(failed)}. attrs['failed'] has the details."
            )
        seeded = sampling.for_data(replace(training, y=y))
        fit = plan.sample(seeded.settled(**responses.run), self.to_dict())
        fit.attrs["failed"] = json.dumps([*failed.items()])
        fit.attrs["constant"] = json.dumps([*constants.items()])
        if not sampling.bulk:
            warn_if_unreliable(fit)
        return fit

    def read(self, tables: Subtables) -> Surveyed:
        first = tables[0]
        has_records, naming = self._takes_records(first), list(self.named_columns.values())
        if has_records:  # A row is then a record for every species that has it, or for none.
            own = (self.response, ONE_PER_CELL_COLUMN, CELL_COLUMN)
            naming += [name for name in own if name in first]
        formulas = [part.formula for part in self._parts]
        sites = sites_of(tables, formulas, naming, has_records or len(formulas) > 1)
        given = without_attrs(sites.responses).reset_index(drop=True)
        given = without_nodata_codes(given, given.columns)
        flags = [name for name, dtype in given.dtypes.items() if dtype.kind == "b"]
        given = given if len(flags) == given.shape[1] else given.astype(dict.fromkeys(flags, float))
        pooled = pd.concat([column for _, column in given.items()], ignore_index=True).dropna()
        pooled = pooled.infer_objects().rename(self.response)
        if pooled.nunique() < 2:
            raise _too_few_species([])
        model = self._settled(pooled, has_records)
        table = sites.table.reset_index(drop=True)
        if has_records:
            # Background in a cell that has a record of every species belongs to none of them.
            table = table.assign(**{self.response: _first_response(given)})
            table = table[given.notna().any(axis=1)]
        else:
            table = table.assign(**{self.response: _each_value(pooled, given, table, model).array})
        training = _prepared_together(model, table)
        kept, labels = training.table.index, sites.table.index[training.table.index]
        training = replace(training, table=training.table.set_axis(labels))
        responses = given.iloc[kept].set_axis(labels)
        return Surveyed(model, training, responses, kept.get_indexer(pd.Index(sites.of_row)))


def _each_value(
    pooled: pd.Series, given: pd.DataFrame, table: pd.DataFrame, model: Specification
) -> pd.Series:
    """The design needs a response, and any will do that deals all the values out to the sites."""
    values = pooled.drop_duplicates().reset_index(drop=True)
    is_surveyed = given.notna().any(axis=1).to_numpy()
    turns = is_surveyed.cumsum()
    if isinstance(model, Occupancy):
        require_columns(table, site := list(model.observation_model.site))
        turns = table.groupby(site, sort=False, dropna=False).ngroup().to_numpy()
    return values.reindex(np.where(is_surveyed, turns % len(values), -1))


def _first_response(given: pd.DataFrame) -> pd.Series:
    """A response for the design in which records stay records, as bias() is centred on them."""
    varying = given.nunique().sort_values(ascending=False, kind="stable").index
    return reduce(pd.Series.combine_first, (given[name] for name in varying)).infer_objects()


def _encoded(training: Training, responses: pd.Series) -> np.ndarray:
    design = replace(training.design, response=str(responses.name))
    table = responses.to_frame(design.response)
    refuse_faults(design, table, y := encode_response(design, table), None)
    return y


def _prepared_together(model: BART | GLM | Occupancy, table: pd.DataFrame) -> Training:
    """A cell with one species' record is still background for the others.

    In a target group, every cell has some record.
    """
    if CELL_COLUMN not in table:
        return model.prepare(table)
    pooled = table.assign(**{CELL_COLUMN: np.nan})
    # A target group need not outnumber all species' records. `Recorded` judges it by one species.
    pooled.attrs["background"] = {}
    training = model.prepare(pooled)
    kept = training.table.assign(**{CELL_COLUMN: table[CELL_COLUMN]})
    kept.attrs["background"] = table.attrs.get("background", {})
    return replace(training, table=kept)


def _left_out(responses: pd.DataFrame) -> tuple[dict[Any, str], dict[Any, bool]]:
    """As from separate fits: the cause by species, and whether it counts as always present."""
    found = {name: (constant_presence(own), own.count()) for name, own in responses.items()}
    causes = {False: "It was never found.", True: "It was found wherever it was sought."}
    failed = {name: causes[always] for name, (always, _) in found.items() if always is not None}
    failed |= {name: "It was never sought." for name, (_, rows) in found.items() if not rows}
    return failed, constant_species(found)


def _too_few_species(species: Sequence[Label]) -> ValueError:
    return ValueError(
        "A Community needs two or more species that vary among the sites, and this table has "
        f"{listing(species) or 'none'}. A gap or a missing row means that a species was not "
        "sought, so write 0 for each absence. Fit a lone species with the model that is inside."
    )


def _factor_plan(model: BART | GLM, training: Training) -> Plan:
    """A factor's terms are on the scale of its noise, and the loadings give it a size."""
    shared = without_own_terms(training)
    if isinstance(model, GLM):
        return Plan(training, {}, term_blocks(shared, model.group_scale))
    plan = model.replace(trees=math.ceil(model.trees / _FEWER_TREES), center=0, scale=_REACH)
    return replace(plan.plan(shared), training=training)
