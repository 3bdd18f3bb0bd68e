"""Puts a reason into words. The messages about nodes are here, and each kind of rule brings its own."""

from collections.abc import Callable
from difflib import get_close_matches

from headroom.common import units
from headroom.common.cards import folded, memory_text
from headroom.common.units import CARD, GPU
from policies.rules.reasons import Code, Reason, UnmatchedCards
from policies.rules.registry import KINDS
from policies.rules.sentences import counted, listing, utc

MAX_LISTED_MODELS = 8


def message(reason: Reason) -> str:
    """Return the reason in plain words. Raise KeyError for a code that nothing declares."""
    return MESSAGES[reason.code](reason) + " That is as it will be at the time booked." * reason.ahead


def _nodes_are(reason: Reason) -> str:
    return f"{counted(reason.nodes, 'node')} {'is' if reason.nodes == 1 else 'are'}"


def _nodes_have(reason: Reason) -> str:
    none = f"no {units.title(reason.resource or '')}"
    if reason.nodes == 1:
        return f"1 node has {f'only {reason.limit_text}' if reason.limit else none}"
    return f"{reason.nodes:,} nodes have {f'at most {reason.limit_text}' if reason.limit else none}"


def _no_matching_node(reason: Reason) -> str:
    if not (unmatched := reason.rule):
        return "There are no nodes."
    quoted = [f"“{name}”" for name in unmatched.wanted]
    if len(quoted) > 6:
        quoted[5:] = [f"any of {len(quoted) - 5} others"]
    wanted = listing(quoted, "or")
    fact = {
        "name": f"No node is named {wanted}.",
        "label": f"No node has the label {wanted}.",
        "value": f"No node's {unmatched.label} is {wanted}.",
        "together": "No one node has the name and all the labels that this job asks for.",
    }[unmatched.kind]
    return f"{fact} Did you mean “{unmatched.nearest}”?" if unmatched.nearest else fact


def _no_matching_card(reason: Reason) -> str:
    unmatched: UnmatchedCards = reason.rule
    if reason.limit:
        wanted = f"{counted((reason.requested or 0) // CARD, 'card')} ({unmatched.selector})"
        return f"This job asks for {wanted}, and no node with that many cards has over {reason.limit // CARD} of those."
    where = "The nodes that it may run on have" if unmatched.narrowed else "The fleet has"
    if not any(unmatched.present):
        lacking = "no card whose model or memory has been reported" if unmatched.present else "no GPU"
        return f"This job asks for a certain card ({unmatched.selector}). {where} {lacking}."
    types = list(dict.fromkeys(str(card) for card in reversed(unmatched.present) if card))
    if len(types) > MAX_LISTED_MODELS:
        types[MAX_LISTED_MODELS - 1 :] = [counted(len(types) - MAX_LISTED_MODELS + 1, "other model")]
    return f"{_why_no_card(unmatched, reason.requested or CARD)} {where} {listing(types)}."


def _why_no_card(unmatched: UnmatchedCards, gpu: int) -> str:
    selector = unmatched.selector
    models = listing([f"“{model}”" for model in selector.models[:MAX_LISTED_MODELS]], "or")
    of_model = [card for card in unmatched.present if selector.takes_model(card)]
    if not of_model or not selector.memory:
        words = {folded(word): word for card in unmatched.present for word in card.model.replace("-", " ").split()}
        near = get_close_matches(folded(selector.models[0]), words, n=1, cutoff=0.7)
        return f"No card's model contains {models}." + (f" Did you mean “{words[near[0]]}”?" if near else "")
    card = f"{models} card" if selector.models else "card"
    memory = memory_text(selector.memory)
    if not any(card.memory for card in of_model):
        return f"No {card} is known to have {memory}, because no source has reported its memory."
    if gpu < CARD:
        return f"No {card} has {memory} in the {units.figure(GPU, gpu)} of it that this job asks for."
    return f"No {card} has {memory}."


def _exceeds_node(reason: Reason) -> str:
    cause = (
        f"the {reason.rule} pool can never hold more than {reason.limit_text}" if reason.rule else _nodes_have(reason)
    )
    return f"This job asks for {reason.requested_text}, and {cause}."


def _no_room(reason: Reason) -> str:
    piece = " in one piece" if reason.resource == units.GPU and (reason.limit or 0) % units.CARD else ""
    pool = f" in the {reason.rule} pool" if reason.rule else ""
    return f"This job asks for {reason.requested_text}, and {_nodes_have(reason)} free{piece}{pool}."


def _used_outside(reason: Reason) -> str:
    if reason.resource == units.CPU:
        busy = units.describe(units.CPU, reason.given or 0)
        return f"Programs outside any job were last seen using {busy} there, so this job may run slowly."
    return (
        f"This job asks for {reason.requested_text}, and {_nodes_have(reason)} available, "
        "because of use that no job booked."
    )


def _held_for_earlier_job(reason: Reason) -> str:
    held = f"{reason.rule.sentence()} What is left of that is" if reason.rule else _nodes_are(reason)
    return f"{held} held for an earlier job. A shorter duration may let this one start in the meantime."


def _booked_ahead(reason: Reason) -> str:
    if reason.limit:
        return f"{_nodes_are(reason)} at the most bookings ahead that a node takes, which is {reason.limit}."
    booked = f"{reason.rule.sentence()} What is left of that is" if reason.rule else _nodes_are(reason)
    return f"{booked} booked ahead for a time when this job would be running."


def _maintenance(reason: Reason) -> str:
    window = reason.rule
    when = f"from {utc(window.starts_at)} to {utc(window.ends_at)}" + (f" (“{window.reason}”)" if window.reason else "")
    first = "" if reason.nodes == 1 else ", one of them"
    return f"{_nodes_are(reason)} closed for maintenance{first} {when}, when this job would be running."


MESSAGES: dict[str, Callable[[Reason], str]] = {
    **{code: words for kind in KINDS for code, words in kind.messages.items()},
    Code.NO_MATCHING_NODE: _no_matching_node,
    Code.NO_MATCHING_CARD: _no_matching_card,
    Code.EXCEEDS_NODE: _exceeds_node,
    Code.NODE_DRAINING: lambda reason: f"{_nodes_are(reason)} draining.",
    Code.NODE_UNREACHABLE: lambda reason: f"{_nodes_are(reason)} not reporting.",
    Code.NODE_MIRRORED: lambda reason: (
        f"{_nodes_are(reason)} only mirrored here. "
        f"Submit the job to the system that runs {'it' if reason.nodes == 1 else 'them'}."
    ),
    Code.NODE_TAINTED: lambda reason: (
        f"{_nodes_are(reason)} tainted. For a pod that tolerates a taint, select its label, such as “{reason.rule}”."
    ),
    # The system that would run the job words these itself.
    **dict.fromkeys((Code.NOT_ALLOWED, Code.NOT_UNDERSTOOD, Code.CPUS_ADDED), lambda reason: str(reason.rule)),
    Code.NO_ROOM: _no_room,
    Code.CARD_IN_USE: lambda reason: (
        f"A free GPU is being used without a booking, which leaves {reason.limit_text} "
        f"where this job asks for {reason.requested_text}."
    ),
    Code.USED_OUTSIDE: _used_outside,
    Code.EVICTS_LENT_JOBS: lambda reason: (
        f"In the queue it starts within moments, by taking cards back from {counted(reason.given or 0, 'lent job')}."
    ),
    Code.HELD_FOR_EARLIER_JOB: _held_for_earlier_job,
    Code.BOOKED_AHEAD: _booked_ahead,
    Code.EXCEPTION_LAPSES: lambda reason: (
        f"The exception to {reason.rule.relaxes} lapses at {utc(reason.rule.valid_until)}, before the time booked."
    ),
    Code.MAINTENANCE: _maintenance,
}
