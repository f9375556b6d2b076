"""Taking a term's draws out of a trace, after making sure that they belong to the table."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesdm.forest.format import Forest, join_forests
from bayesdm.graph.draws import Origin, TermDraw
from bayesdm.graph.terms import draw_name

_SAMPLE_DIMS = ("chain", "draw")
_HINT = "For a model of your own, and only then, give term= the name that the term was given."


@dataclass(frozen=True)
class Sampled:
    """The draws of a term, through the first chain and then the next."""

    coords: dict[str, np.ndarray]
    draws: list[TermDraw]

    @classmethod
    def read(cls, trace: xr.DataTree, term: str | None) -> "Sampled":
        posterior = getattr(trace, "children", {}).get("posterior", {})
        if draw_name(term) not in posterior:
            raise ValueError(
                f"This trace lacks {draw_name(term)!r}, which holds the trees and coefficients. "
                f"Pass the result of pm.sample, and keep that name in any var_names. {_HINT}"
            )
        packed = posterior[draw_name(term)]
        if not set(_SAMPLE_DIMS) <= set(packed.dims):
            raise ValueError("The trace needs its chain and draw dimensions. Select from the fit.")
        words = packed.transpose(*_SAMPLE_DIMS, ...).to_numpy()
        draws = [TermDraw.read(each) for chain in words for each in chain]
        return cls({dim: packed[dim].to_numpy() for dim in _SAMPLE_DIMS}, draws)

    def require_origin(self, origin: Origin) -> None:
        for draw in self.draws:
            is_same = (draw.origin.rows, draw.origin.settings) == (origin.rows, origin.settings)
            if not (is_same and draw.origin.response in (None, origin.response)):
                raise ValueError(
                    "This trace was sampled with another table or other settings. Pass the same "
                    f"rows, in the same order, to the same specification. {_HINT}"
                )

    @property
    def origin(self) -> Origin:
        return self.draws[0].origin

    @property
    def forests(self) -> list[Forest]:
        return [draw.forest for draw in self.draws if draw.forest is not None]

    @property
    def forest(self) -> Forest | None:
        return join_forests(self.forests) if self.forests else None

    def posterior(self, template: xr.Dataset) -> xr.Dataset:
        """The draws' parameters. `template` has the dimensions of those that are not scalars."""
        posterior = xr.Dataset(coords={**self.coords, **template.coords})
        shape = [len(labels) for labels in self.coords.values()]
        for name, first in self.draws[0].parameters.items():
            values = np.array([draw.parameters[name] for draw in self.draws])
            dims = (*_SAMPLE_DIMS, *template[name].dims) if first.ndim else _SAMPLE_DIMS
            posterior[name] = dims, values.reshape(*shape, *first.shape)
        return posterior


def without_variables(trace: xr.DataTree, names: Iterable[str]) -> dict[str, xr.Dataset]:
    """The groups of a trace, less these variables and the dimensions that only they had."""
    groups, names = {}, list(names)
    for key, node in trace.children.items():
        whole = node.to_dataset()
        kept = whole.drop_vars(names, errors="ignore")
        used = {*_SAMPLE_DIMS, *(dim for array in kept.data_vars.values() for dim in array.dims)}
        if kept.data_vars or key == "posterior":
            groups[key] = kept.drop_dims(set(kept.dims) - used)
    return groups
