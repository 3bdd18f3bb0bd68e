"""Names, orders and scales resources for pages and their charts."""

from collections.abc import Iterable

from headroom.common import units

TIB = 1024 * units.GIB


def resource_title(resource: str) -> str:
    """Return a resource's name as a heading."""
    return "Disk" if resource == units.DISK else units.title(resource)


def in_page_order(resources: Iterable[str]) -> list[str]:
    return sorted(units.ordered(resources), key=lambda name: name not in (units.CPU, units.RAM, units.GPU))


def unit_for(resource: str, largest: float) -> tuple[str, int]:
    """Return the name and the size of the unit in which totals up to `largest` read best."""
    if resource in units.SIZES and largest >= 10 * TIB:
        return "TiB", TIB
    return units.unit(resource), units.scale(resource)
