"""How far each species of a study can be trusted."""

import math

from bayesdm.study.report.doubts import grave_doubts
from bayesdm.study.report.results import Results


def ranks(species: list[Results]) -> list[int]:
    """From 1, for the fewest grave doubts. Among equals, the more precise map comes first."""

    def weakness(position: int) -> tuple[bool, int, float, int]:
        results = species[position]
        width = results.facts("map").get("relative_width", math.inf)
        return not results.fit, len(grave_doubts(results)), width, -(results.times_found or 0)

    order = sorted(range(len(species)), key=weakness)
    return [order.index(position) + 1 for position in range(len(species))]
