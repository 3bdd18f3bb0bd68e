"""Makes every change to a policy. A `document` is what `PolicySerializer` validated."""

from datetime import datetime
from typing import cast

from headroom.common.names import fold
from headroom.core.changes.authors import acting
from headroom.core.changes.models import Change, ChangeAction, SubjectKind
from headroom.core.changes.recording import entry, record
from headroom.core.consequences import ProposedChange
from headroom.core.errors import Conflict, Invalid
from headroom.core.rest.serializers import hint
from nodes import generations
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.review import contradiction


def add_policy(*, document: PolicyDocument, author: str, now: datetime, origin: str = "") -> Policy:
    with generations.fleet_lock():
        Policy.require_unused(document["name"])
        return _save(Policy(name=document["name"], origin=origin), document, author, now)


def change_policy(*, policy: Policy, document: PolicyDocument, author: str, now: datetime, origin: str = "") -> Policy:
    """Save a new revision. If the document carries a `revision`, it must be the current one."""
    with generations.fleet_lock():
        policy = policy.reloaded()
        require_own(policy, origin)
        if fold(document["name"]) != fold(policy.name):
            raise Invalid(f"This is policy {policy.name}, and a policy cannot be renamed.", attr="name")
        if document.get("revision", policy.revision) != policy.revision:
            who = policy.revisions[0].user or "somebody"
            detail = f"This edit began at revision {document['revision']}, and {who} has since saved {policy.revision}."
            raise Conflict(detail, code="outdated_revision", attr="revision")
        return _save(policy, document | {"name": policy.name}, author, now)


def restore_policy(*, policy: Policy, number: int, author: str, now: datetime, revision: int | None = None) -> Policy:
    """Save an earlier revision anew. If `revision` is given, it must be the current one."""
    earlier = policy.revisions.filter(revision=number).first()
    if earlier is None:
        policy = policy.reloaded()
        raise Invalid(f"{policy.name} has revisions 1 to {policy.revision}, and no {number}.", attr="revision")
    document = saved_document(earlier) | {"name": policy.name, "comment": f"Restored revision {number}."}
    if revision:
        document["revision"] = revision
    return change_policy(policy=policy, document=document, author=author, now=now)


def saved_document(revision: Change) -> PolicyDocument:
    return cast(PolicyDocument, revision.after)


def deleted_document(deletion: Change) -> PolicyDocument:
    """Return the policy that an entry of the change log deleted, or raise the reason why it cannot be restored."""
    if (deletion.kind, deletion.action) != (SubjectKind.POLICY, ChangeAction.DELETED) or not deletion.before:
        raise Invalid("Only the deletion of a policy can be undone.", code="not_restorable")
    if origin := deletion.before.get("origin"):
        raise Conflict(f"{deletion.name} was read from {origin}. Add it again there.", code="mirrored_policy")
    if restored := Policy.objects.filter(pk=deletion.key).first():
        raise Conflict(f"This policy has already been restored, as {restored.name}.", code="already_restored")
    return deletion.before


def restore_deleted(*, deletion: Change, document: PolicyDocument, author: str, now: datetime) -> Policy:
    """Add a deleted policy again as this document, which may have another name. Its revisions go on from the last."""
    with generations.fleet_lock():
        deleted_document(deletion)
        if other := Policy.named(document["name"]):
            detail = f"There is another policy named {other.name} now. Restore this one under a new name."
            raise Invalid(detail, code="unique", attr="name")
        policy = Policy(pk=deletion.key, name=document["name"])
        policy.revision = policy.revisions[0].revision or 0
        comment = document.get("comment") or "Restored after its deletion."
        return _save(policy, document | {"comment": comment}, author, now)


def proposed_change(*, policy: Policy, document: PolicyDocument) -> ProposedChange:
    """Return what `change_policy` would write."""
    return ProposedChange(saved=[Policy(pk=policy.pk, name=policy.name, document=document | {"name": policy.name})])


def proposed_restore(*, policy: Policy, number: int) -> ProposedChange:
    """Return what `restore_policy` would write."""
    earlier = policy.revisions.filter(revision=number).first()
    return proposed_change(policy=policy, document=saved_document(earlier)) if earlier else ProposedChange()


def remove_policy(*, policy: Policy, origin: str = "") -> None:
    with generations.fleet_lock():
        policy = policy.reloaded()
        require_own(policy, origin)
        before = policy.document | ({"origin": origin} if origin else {})
        record(SubjectKind.POLICY, policy.name, before, None, key=policy.pk)
        policy.delete()
        generations.advance(generations.RULES)


def stored_form(document: PolicyDocument) -> PolicyDocument:
    """Return the document without what belongs to the act of saving it."""
    return cast(PolicyDocument, {key: value for key, value in document.items() if key not in ("revision", "comment")})


def require_satisfiable(document: PolicyDocument) -> None:
    ruleset = Ruleset.read(document)
    if ruleset.mode == ENFORCE and (problem := contradiction(ruleset)):
        raise Invalid(problem, code="unsatisfiable", attr="resources")


def require_relaxable(document: PolicyDocument, saved: Policy | None = None) -> PolicyDocument:
    """Return the document with the policy that it relaxes spelt as that is, or raise Invalid if it cannot be relaxed.

    A saved exception whose policy has since gone can still be edited.
    """
    if not (name := document.get("relaxes")):
        return document
    target = Policy.named(name)
    if (target is None or target.origin) and saved and saved.pk and saved.document.get("relaxes") == name:
        return document
    if target is None:
        known = Policy.objects.filter(origin="").values_list("name", flat=True)
        detail = f"There is no policy named “{name}” to relax. {hint(name, known) if known else ''}"
        raise Invalid(detail.strip(), code="unknown_policy", attr="relaxes")
    if target.origin:
        detail = f"{target.name} is mirrored from {target.origin}, so it cannot be relaxed. Change it there."
        raise Invalid(detail, code="mirrored_policy", attr="relaxes")
    chain = [target]
    while further := chain[-1].document.get("relaxes"):
        if Policy.same_name(further, document["name"]):
            names = ", which relaxes ".join([*(policy.name for policy in chain), document["name"]])
            detail = f"Policies cannot relax each other in a cycle: this one would relax {names}."
            raise Invalid(detail, code="relaxes_itself", attr="relaxes")
        if (following := Policy.named(further)) is None or following in chain:
            break
        chain.append(following)
    return document | {"relaxes": target.name}


def require_own(policy: Policy, origin: str = "") -> None:
    """Raise Conflict unless the change comes from where the policy does."""
    if policy.origin != origin:
        owner = f"is read from {policy.origin}. Change it there" if policy.origin else "was written here"
        raise Conflict(f"{policy.name} {owner}.", code="mirrored_policy")


def _save(policy: Policy, document: PolicyDocument, author: str, now: datetime) -> Policy:
    require_satisfiable(document)
    before = policy.document
    policy.document = stored_form(require_relaxable(document, policy if before else None))
    policy.updated_at = now
    policy.revision += 1
    policy.save()
    with acting(user=author, comment=document.get("comment", "")):
        revision = entry(SubjectKind.POLICY, policy.name, before, dict(policy.document), key=policy.pk)
    revision.revision = policy.revision
    revision.save()
    generations.advance(generations.RULES)
    return policy
