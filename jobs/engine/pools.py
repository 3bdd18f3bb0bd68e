"""Each node's lent pools, worked out from its latest reading and its jobs."""

from collections.abc import Sequence
from math import inf

from jobs.engine.fleet import Fleet
from jobs.engine.site import Site
from nodes.units import Amounts
from policies.rules.lending import LENT, Lending, Load, Pool, Tenant, pool

Pools = dict[str, Pool]
"""One tier's pool, by resource."""


def pools(fleet: Fleet, site: Site, lendings: Sequence[Lending], tier: str) -> Pools | None:
    """None when the tier is not offered, or is withdrawn for want of a recent sample."""
    offering = tuple(lending for lending in lendings if lending.offers(tier))
    measured = site.measured
    if not offering or measured.at is None or not measured.used.keys() & set(LENT):
        return None
    if fleet.now - measured.at > min(lending.stale_after for lending in offering):
        return None
    stamp = (offering, fleet.table["version"][site.row], fleet.table["readings"][site.row])
    known = fleet.derived.setdefault(("pools", tier), {})
    if site.row not in known or known[site.row][0] != stamp or fleet.now >= known[site.row][1]:
        warm = (job.started_at + lending.warm_up for job in site.bookings.values() for lending in offering)
        found = {name: _pool(site, offering, tier, name, fleet.now) for name in LENT}
        known[site.row] = stamp, min((at for at in warm if at > fleet.now), default=inf), found
    return known[site.row][2]


def pool_free(site: Site, sizes: Pools, tier: str) -> Amounts:
    """A pool can shrink below what it has lent. Then it has nothing free."""
    lent: Amounts = site.lent.get(tier, {})
    return {name: max(0, size.size - lent.get(name, 0)) for name, size in sizes.items()}


def _pool(site: Site, lendings: Sequence[Lending], tier: str, name: str, now: float) -> Pool:
    measured, host = site.measured, site.host
    if name not in measured.used:
        return Pool(0, "unmeasured")
    tenants = [
        Tenant(
            job.tier,
            job.amounts.get(name, 0),
            max(0, now - job.started_at),
            measured.jobs.get(job.id, {}).get(name),
            measured.job_peaks.get(job.id, {}).get(name),
        )
        for job in site.bookings.values()
    ]
    use = measured.used[name]
    load = Load(host.capacity.get(name, 0), host.reserved.get(name, 0), use, measured.peak.get(name, use), tenants)
    return pool(load, lendings, tier, name)
