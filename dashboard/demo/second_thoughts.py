"""Gives the change log something to tell: a policy that was tried, tightened and deleted."""

from datetime import datetime

from headroom.core.changes.authors import Via, acting
from policies import store
from policies.rules.document import PolicyDocument

TRIED = "short-jobs"


@acting(user="demo", via=Via.ADMIN)
def try_a_policy(*, now: datetime) -> None:
    document: PolicyDocument = {"name": TRIED, "max_duration": 86400, "comment": "The queue is long."}
    policy = store.add_policy(document=document, author="", now=now)
    tighter = document | {"max_duration": 43200, "comment": "It still is."}
    store.change_policy(policy=policy, document=tighter, author="", now=now)
    store.remove_policy(policy=policy)
