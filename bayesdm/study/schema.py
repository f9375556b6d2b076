"""The keys of a study file, and the type of each."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _listed(value: Any) -> Any:
    return [value] if type(value) in (str, int, float) else value


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


def _switch(value: Any) -> Any:
    """`true` stands for a table of defaults, and `false` for no table."""
    return ({} if value else None) if isinstance(value, bool) else value


Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Paths = Annotated[list[Text], BeforeValidator(_listed), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    def given(self, *names: str) -> dict[str, Any]:
        """The named settings, or all of them, less those left to the library's defaults."""
        return self.model_dump(include=set(names) or None, exclude_none=True)


class RowsSection(Section):
    """What a file of occurrences and a ready table share."""

    source: Text
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"
    x: str | None = None
    y: str | None = None
    crs: str | int | None = None
    species_column: str | None = None
    species_columns: Names = []
    species: Annotated[list[str | int], BeforeValidator(_listed), Field(min_length=1)] | None = None

    @property
    def has_species(self) -> bool:
        return self.species_column is not None or bool(self.species_columns)


class RecordsSection(RowsSection):
    """What occurrences and the survey beside them share."""

    presence: str | bool | None = None
    year: str | bool | None = None
    keep: Names = []
    include: Annotated[list[Literal["fossil", "captive"]], BeforeValidator(_listed)] = []


class Occurrences(RecordsSection):
    max_uncertainty_km: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None = None
    one_per_cell: bool | None = None
    thin_km: Positive | None = None


class Table(RowsSection):
    background: Text | None = None
    ignore: Names = []


class Rasters(Section):
    source: Paths | dict[str, Paths]
    categorical: Names | dict[str, dict[str, str]] | None = None
    rename: dict[str, str] | None = None
    crs: str | int | None = None
    nodata: Annotated[list[float], BeforeValidator(_listed)] | None = None
    like: Text | None = None
    resampling: str | dict[str, str] | None = None
    area: Text | Annotated[list[float], Field(min_length=4, max_length=4)] | None = None
    extrapolate: Names = []
    fixed: dict[str, float | str] = {}


class RegionSection(Section):
    source: Text
    column: str | None = None
    nearest_km: Annotated[float, Field(ge=0)] = 0


class BackgroundSection(Section):
    n: Count | None = None
    ratio: Positive | None = None
    buffer_km: Positive | None = None
    exclude_km: Annotated[float, Field(ge=0)] | None = None
    polygon: Text | None = None
    bias: Text | None = None
    target_group: Text | bool | None = None


class SamplingSection(Section):
    draws: Count | None = None
    tune: Annotated[int, Field(ge=0)] | None = None
    chains: Count | None = None
    thin: Count | None = None


class SelectionSection(Section):
    keep: Names = []
    folds: Annotated[int, Field(ge=2)] | str = "auto"
    repeats: Count | None = None
    trees: Count | None = None
    tolerance: Annotated[float, Field(ge=0)] | None = None


class Model(Section):
    """Its other keys are the settings of the specification."""

    model_config = ConfigDict(extra="allow")

    model: str
    sampling: SamplingSection = SamplingSection()
    select: Annotated[SelectionSection | None, BeforeValidator(_switch)] = None

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": self.model} | (self.model_extra or {})


class Validation(Section):
    method: Literal["auto", "spatial", "random", "group", "time"] = "auto"
    folds: Annotated[int, Field(ge=2)] = 5
    column: str | None = None
    block_km: Positive | None = None
    by_lead: Text | None = None
    sampling: SamplingSection = SamplingSection()


class Interpretation(Section):
    curves: bool = True
    importance: bool = True
    spatial_partials: Annotated[int, Field(ge=0)] | list[str] = 2
    limiting_factor: bool = False
    novelty: bool = True
    range_map: bool = True
    total: bool | None = None
    richness: bool = True


class ShelfLife(Section):
    env_noise: dict[str, Annotated[float, Field(ge=0)] | dict[str, float]] = {}
    threshold: Positive | None = None
    min_run: Count = 2
    response_scale: Positive | None = None
    within_range: bool | None = None
    origin: float | None = None


class Projection(Rasters):
    like: Text | Literal[False] | None = None  # type: ignore[assignment]
    unchanged: Names = []
    pool: Names | None = None
    dispersal_km: Annotated[float, Field(ge=0)] | None = None
    dispersal_km_per_year: Positive | None = None
    start_year: float | None = None
    barriers: Text | None = None
    elevation: Text | None = None
    shelf_life: Annotated[ShelfLife | None, BeforeValidator(_switch)] = None


class Label(Section):
    name: Text | None = None
    units: str | None = None

    @property
    def attrs(self) -> dict[str, str]:
        """As a layer holds them."""
        return {key.replace("name", "long_name"): text for key, text in self.given().items()}


class Study(Section):
    name: Text | None = None
    title: str | None = None
    authors: Names = []
    description: str = ""
    random_seed: Annotated[int, Field(ge=0)] = 0
    ci_prob: Annotated[float, Field(gt=0, lt=1)] = 0.9
    threshold: Literal["auto", "tss", "p10"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    main_model: str | None = None
    outlines: Names = []
    labels: dict[str, Annotated[Label, BeforeValidator(_named)]] = {}
    occurrences: Occurrences | None = None
    survey: RecordsSection | None = None
    table: Table | None = None
    layers: Rasters | None = None
    regions: dict[str, RegionSection] = {}
    background: BackgroundSection | None = None
    models: dict[str, Model] = {}
    validation: Annotated[Validation | None, BeforeValidator(_switch)] = None
    interpretation: Interpretation = Interpretation()
    projections: dict[str, Projection] = {}
