from typing import Any

from django.apps import AppConfig
from django.db.models.signals import m2m_changed, post_delete, post_save


class PoliciesConfig(AppConfig):
    name = "policies"

    def ready(self) -> None:
        from django.contrib.auth.models import Group

        from headroom.accounts.models import User
        from nodes.models import Node

        m2m_changed.connect(membership_changed, User.groups.through)
        post_save.connect(membership_changed, Group)
        post_delete.connect(membership_changed, Group)
        post_save.connect(node_saved, Node)
        post_delete.connect(node_deleted, Node)


def membership_changed(*, action: str = "post", raw: bool = False, **details: Any) -> None:
    """Who is in which group decides which policies apply, so it counts as a change of the rules."""
    from nodes import revisions

    if action.startswith("post") and not raw:
        with revisions.fleet_lock():
            revisions.advance(revisions.RULES)


def node_saved(*, instance: Any, created: bool, raw: bool, **details: Any) -> None:
    """The policies that were read from an Ocean node go with its source, in the same transaction."""
    from policies.ocean import rules

    if not (created or raw or rules.ocean_urls(instance)):
        rules.remove_mirrored(node=instance)


def node_deleted(*, instance: Any, **details: Any) -> None:
    from policies.ocean import rules

    if rules.ocean_urls(instance):
        rules.remove_mirrored(node=instance)
