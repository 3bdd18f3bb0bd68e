"""Reads what is in the form before it is saved."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from django.http import QueryDict

from headroom.accounts.models import User
from headroom.accounts.users import groups_by_name
from headroom.common.names import Names
from headroom.core.errors import HeadroomError
from nodes.models import Node
from policies import store
from policies.editor.editing import document_at
from policies.editor.form import PolicyForm
from policies.editor.merge import carry_over
from policies.editor.section import ErrorLocation
from policies.editor.wording import SentenceChange, difference
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.policy import Ruleset
from policies.rules.sentences import listing

UNNAMED = "this-policy"


@dataclass(frozen=True)
class Draft:
    document: PolicyDocument | None
    problems: list[tuple[ErrorLocation, str]]
    changes: list[SentenceChange] = field(default_factory=list)
    overtaken: bool = False
    """Somebody has saved the policy since this edit began."""


def read_draft(typed: QueryDict, policy: Policy | None) -> Draft:
    """Read the form for a preview. A new policy can be previewed before it has a name."""
    if policy and policy.origin:
        return Draft(policy.document, [])
    typed = typed.copy()
    typed["name"] = policy.name if policy else typed.get("name", "").strip() or UNNAMED
    form = PolicyForm(typed)
    edited = form.validated()
    try:
        if edited and not policy:
            Policy.require_unused(edited["name"])
        if edited:
            store.require_satisfiable(edited)
            store.require_relaxable(edited, policy)
    except HeadroomError as error:
        form.refuse(error)
        edited = None
    if edited is None or policy is None:
        return Draft(edited and store.stored_form(edited), list(form.problems()))
    base = document_at(policy, form.text("revision"))
    document = store.stored_form(carry_over(edited, base, policy.document))
    return Draft(document, [], difference(policy.document, document), overtaken=edited["revision"] != policy.revision)


def unknown_names(document: PolicyDocument) -> Iterator[str]:
    """Yield a warning about the scope's names that nothing has. They may yet come, but more often they are typos."""
    ruleset = Ruleset.read(document)
    nodes = ruleset.applies_to.nodes | ruleset.exempt.nodes
    users = ruleset.applies_to.users | ruleset.exempt.users
    groups = ruleset.applies_to.groups | ruleset.exempt.groups
    missing_by_kind = {
        "node": nodes - Names(Node.all_named(nodes)),
        "user": users - Names(User.all_named(users)),
        "group": groups - Names(groups_by_name()),
    }
    for kind, missing in missing_by_kind.items():
        if missing:
            yield f"No {kind} is named {listing((f'“{name}”' for name in sorted(missing)), 'or')}."
