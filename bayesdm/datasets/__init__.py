"""Example data: a simulated landscape that needs no download, and real records and surveys."""

from bayesdm.datasets.communities import virtual_community
from bayesdm.datasets.joshua_tree import (
    joshua_tree_climate,
    joshua_tree_flowering,
    joshua_tree_layers,
    joshua_tree_occurrences,
    us_states,
)
from bayesdm.datasets.surveys import (
    hubbard_brook_layers,
    hubbard_brook_visits,
    pacific_cod_layers,
    pacific_cod_tows,
)
from bayesdm.datasets.virtual import (
    VIRTUAL_OPTIMUM,
    virtual_landscape,
    virtual_occurrences,
    virtual_regions,
    virtual_suitability,
    virtual_survey,
)

__all__ = [
    "VIRTUAL_OPTIMUM",
    "hubbard_brook_layers",
    "hubbard_brook_visits",
    "joshua_tree_climate",
    "joshua_tree_flowering",
    "joshua_tree_layers",
    "joshua_tree_occurrences",
    "pacific_cod_layers",
    "pacific_cod_tows",
    "us_states",
    "virtual_community",
    "virtual_landscape",
    "virtual_occurrences",
    "virtual_regions",
    "virtual_suitability",
    "virtual_survey",
]
