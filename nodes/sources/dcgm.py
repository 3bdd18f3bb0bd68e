"""Reads GPUs from a page of NVIDIA's dcgm-exporter."""

import re
from collections import defaultdict
from collections.abc import Mapping

from headroom.common.cards import MAX_GIGABYTES, MIB, model_name
from headroom.common.samples import MAX_CARDS, UUID, CardSample, CollectionError, Observation, Sample
from headroom.common.units import CARD, CPU, DISK, GPU, RAM
from nodes.scraping import exposition
from nodes.sources.registry import ScrapedPage, SourceKind, register

UTIL, ENGINE, MEMORY = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_FB_USED"
TOTAL, FREE, RESERVED = SIZES = "DCGM_FI_DEV_FB_TOTAL", "DCGM_FI_DEV_FB_FREE", "DCGM_FI_DEV_FB_RESERVED"
# Clock, temperature and power only show that a card exists. They come early in the page, and every card has them.
WANTED = exposition.line_pattern(
    "|".join([UTIL, ENGINE, MEMORY, *SIZES, "DCGM_FI_DEV_(?:SM_CLOCK|GPU_TEMP|POWER_USAGE)"])
)
MAX_VALUES = {UTIL: 100, ENGINE: 1, MEMORY: 2**24} | dict.fromkeys(SIZES, 2**24)
"""A value above its metric's maximum is one of DCGM's markers for "no value"."""

Slice = tuple[str, str]
"""A slice is a MIG instance's id and profile. A whole card is one slice, with neither."""
WHOLE = ("", "")


def parse(page: ScrapedPage) -> Observation:
    metrics = exposition.read(page.body, WANTED)
    cards: dict[tuple[int, str], dict[Slice, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    models: dict[int, str] = {}
    for name, series in metrics.items():
        # A shared card has a series of its own, or else each pod's repeats its value. The one that counts goes last.
        for labels, value in sorted(series, key=lambda entry: (not _is_pod(entry[0]), entry[1] or 0)):
            index = labels.get("gpu", "")
            uuid = labels.get("UUID") or labels.get("uuid", "")
            if not re.fullmatch("[0-9]{1,4}", index) or int(index) >= MAX_CARDS or (uuid and not UUID.match(uuid)):
                raise CollectionError(f"A series of {name} does not name its card by the labels gpu and UUID.")
            models[int(index)] = labels.get("modelName", "")
            values = cards[int(index), uuid][labels.get("GPU_I_ID", ""), labels.get("GPU_I_PROFILE", "")]
            if value is not None and value <= MAX_VALUES.get(name, -1):
                values[name] = value
    if not cards:
        raise CollectionError("The page lists no GPU. Its driver may have failed, or this is not dcgm-exporter.")
    if not metrics.keys() & {UTIL, ENGINE, MEMORY}:
        raise CollectionError(f"The page is incomplete: it has none of {UTIL}, {ENGINE} and {MEMORY}.")
    uuids = [uuid for _, uuid in cards if uuid]
    if len({index for index, _ in cards}) < len(cards) or len(set(uuids)) < len(uuids):
        raise CollectionError("The page gives two cards one index or UUID. Does it cover several machines?")
    samples = tuple(_card(index, uuid, models[index], cards[index, uuid]) for index, uuid in sorted(cards))
    return Observation(Sample(page.at, capacity={GPU: len(samples) * CARD}, cards=samples))


def _is_pod(labels: Mapping[str, str]) -> bool:
    return bool(labels.get("pod") or labels.get("pod_name"))


def _card(index: int, uuid: str, model: str, slices: dict[Slice, dict[str, float]]) -> CardSample:
    whole = slices.pop(WHOLE, {})
    util = whole.get(ENGINE)
    memory = whole.get(MEMORY)
    if not slices:
        util = whole[UTIL] / 100 if UTIL in whole else util
    else:
        # With MIG, GPU_UTIL is absent or always 0. Each instance counts by its size: "3g.40gb" counts as 3.
        if all(ENGINE in values for values in slices.values()):
            sizes = [(_compute_slices(profile), values[ENGINE]) for (_, profile), values in slices.items()]
            util = sum(size * active for size, active in sizes) / sum(size for size, _ in sizes)
        if all(MEMORY in values for values in slices.values()):
            memory = sum(values[MEMORY] for values in slices.values())
    used = None if memory is None else round(memory * MIB)
    return CardSample(index, uuid or None, util, used, model=model_name(model), memory_total=_memory_total(whole))


def _memory_total(values: Mapping[str, float]) -> int | None:
    """Return a whole card's memory. The default counters have no total, and older ones no reserve either."""
    total = values.get(TOTAL, 0)
    if not total and MEMORY in values and FREE in values:
        total = values[MEMORY] + values[FREE] + values.get(RESERVED, 0)
    return round(total * MIB) if 0 < total <= MAX_GIGABYTES * 1024 else None


def _compute_slices(profile: str) -> int:
    match = re.search(r"([1-9])g\.", profile)
    return int(match[1]) if match else 1


register(
    SourceKind(
        "dcgm",
        "dcgm-exporter",
        parse=parse,
        default_path="/metrics",
        media_type=exposition.MEDIA_TYPE,
        cannot_measure=frozenset({CPU, RAM, DISK}),
        weight=30,
    )
)
