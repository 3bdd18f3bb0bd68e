"""Fills in the amounts that a request omits. A stated amount is never changed."""

from headroom.common.units import CORE, CPU, DISK, GPU, RAM, Amounts, max_amount, nonzero
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.feasible_region import FeasibleRegion, by_priority
from policies.rules.kinds.bounds import Step

WHOLE_CORES = Step(None, CPU, CORE)
GIVING_WAY = (CPU, RAM, DISK)
"""A job may leave these amounts to what is free when it starts. They are settled in this order."""


def fill(
    policy: EffectivePolicy, stated: Amounts, region: FeasibleRegion | None = None, *, giving_way: bool = False
) -> Amounts | None:
    """Give each omitted amount its default, or else the least that is legal. Return None if no filling is legal.

    Pass `region` to fill within something narrower than the policy's own. With `giving_way`, CPU, RAM and disk get no
    default.
    """
    region = region or policy.region
    fixed = dict(stated)
    found = _least(region, fixed)
    if found is None:
        return None
    for resource in by_priority(policy.defaulted - stated.keys() - set(GIVING_WAY if giving_way else ())):
        if resource not in fixed and (with_default := _with_default(policy, region, resource, fixed, found)):
            fixed, found = with_default
    return nonzero(found) | stated


def _least(region: FeasibleRegion, fixed: Amounts) -> Amounts | None:
    found = region.smallest(fixed, fixed)
    if found and CPU not in fixed and (found[CPU] % CORE or region.sku_lists):
        whole = region.plus([WHOLE_CORES]).smallest(fixed, fixed)
        # Whole cores are a convenience, not worth a GPU that the job would otherwise do without.
        return whole if whole and whole[GPU] == found[GPU] else found
    return found


def _with_default(
    policy: EffectivePolicy, region: FeasibleRegion, resource: str, fixed: Amounts, found: Amounts
) -> tuple[Amounts, Amounts] | None:
    """Settle one more amount. Return all the settled ones, and the least request that has them.

    A constraint's default goes first, and is moved to the nearest legal amount. The resource's own default is taken
    only if it is legal as it stands.
    """
    default = next((rule for rule in policy.unit_defaults.get(resource, ()) if found.get(rule.parent)), None)
    if default:
        parent = found[default.parent]
        settled = fixed | {default.parent: parent}
        box = settled if resource == GPU else settled | {GPU: found[GPU]}
        target = default.amount(parent)
        amount = region.nearest_amount(resource, target, box, box)
        if resource == CPU and amount != target:
            amount = region.plus([WHOLE_CORES]).nearest_amount(CPU, target, box, box) or amount
        candidates = [] if amount is None else [settled | {resource: amount}]
    else:
        candidates = [fixed | {resource: amount} for amount in policy.defaults.get(resource, ())]
    return next(((candidate, least) for candidate in candidates if (least := _least(region, candidate))), None)


def fill_anyway(policy: EffectivePolicy, stated: Amounts) -> Amounts:
    """Fill a request that no filling makes legal.

    Each omitted amount comes as near to legal as its own bounds allow, so the reasons are about what the user stated.
    """
    region = policy.region
    amounts = dict.fromkeys(region.resources, 0) | stated

    tops = {name: max_amount(name) for name in (*amounts, *policy.defaulted)}
    tops |= {name: maximum.limit for name, maximum in region.maximums.items()}
    for ratio in region.ratios:
        if ratio.upper and stated.get(ratio.parent):
            tops[ratio.resource] = min(tops[ratio.resource], ratio.limit(stated[ratio.parent]))

    def raise_to(resource: str, amount: int) -> None:
        if resource not in stated and amount > amounts.get(resource, 0):
            amounts[resource] = min(region.round_up(resource, amount), region.round_down(resource, tops[resource]))

    raise_to(CPU, CORE)
    for resource, defaults in policy.defaults.items():
        raise_to(resource, defaults[0])
    for resource in by_priority(policy.unit_defaults):
        if default := next((rule for rule in policy.unit_defaults[resource] if amounts.get(rule.parent)), None):
            raise_to(resource, default.amount(amounts[default.parent]))
    for minimum in region.minimums.values():
        raise_to(minimum.resource, minimum.limit)
    for _ in region.resources:
        before = dict(amounts)
        for ratio in region.ratios:
            if amounts[ratio.parent] and not ratio.upper:
                raise_to(ratio.resource, ratio.limit(amounts[ratio.parent]))
            elif amounts[ratio.parent] and ratio.slope:
                raise_to(ratio.parent, ratio.least_parent(amounts[ratio.resource]))
        if amounts == before:
            break
    return nonzero(amounts) | {CPU: amounts[CPU] or CORE} | stated
