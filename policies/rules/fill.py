"""Fills in the amounts that a request omits. A stated amount is never changed."""

from nodes import units
from nodes.units import CORE, CPU, GPU, Amounts
from policies.rules.sizes import Step, nonzero
from policies.rules.space import Space, by_priority
from policies.rules.terms import Terms

WHOLE_CORES = Step(None, CPU, CORE)


def fill(terms: Terms, stated: Amounts, space: Space | None = None) -> Amounts | None:
    """Each omitted amount becomes the first legal default, else the least. None if no way of filling is legal.

    Pass `space` to fill within something narrower than the terms' own.
    """
    space = space or terms.space
    fixed = dict(stated)
    found = space.smallest(fixed, fixed)
    if found is None:
        return None
    for resource in by_priority(terms.defaults.keys() - stated.keys()):
        for default in terms.defaults[resource]:
            trial = fixed | {resource: default}
            if with_default := space.smallest(trial, trial):
                fixed, found = trial, with_default
                break
    if CPU not in fixed and (found[CPU] % CORE or space.menus):
        whole = space.plus([WHOLE_CORES]).smallest(fixed, fixed)
        # Whole cores are a convenience, not worth a GPU that the job would otherwise do without.
        found = whole if whole and whole[GPU] == found[GPU] else found
    return nonzero(found) | stated


def fill_anyway(terms: Terms, stated: Amounts) -> Amounts:
    """For a request that no filling makes legal: brings each omitted amount as near to legal as its own bounds allow,
    so that the reasons are about what the user did state.
    """
    space = terms.space
    amounts = dict.fromkeys(space.resources, 0) | stated

    tops = {name: units.MAX_BARE * units.scale(name) for name in (*amounts, *terms.defaults)}
    tops |= {name: ceiling.limit for name, ceiling in space.ceilings.items()}
    for link in space.links:
        if link.upper and stated.get(link.parent):
            tops[link.resource] = min(tops[link.resource], link.limit(stated[link.parent]))

    def raise_to(resource: str, amount: int) -> None:
        if resource not in stated and amount > amounts.get(resource, 0):
            amounts[resource] = min(space.round_up(resource, amount), space.round_down(resource, tops[resource]))

    raise_to(CPU, CORE)
    for resource, defaults in terms.defaults.items():
        raise_to(resource, defaults[0])
    for floor in space.floors.values():
        raise_to(floor.resource, floor.limit)
    for _ in space.resources:
        before = dict(amounts)
        for link in space.links:
            if amounts[link.parent] and not link.upper:
                raise_to(link.resource, link.limit(amounts[link.parent]))
            elif amounts[link.parent] and link.slope:
                raise_to(link.parent, link.least_parent(amounts[link.resource]))
        if amounts == before:
            break
    return nonzero(amounts) | {CPU: amounts[CPU] or CORE} | stated
