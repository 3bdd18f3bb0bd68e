"""Gives the change log something to tell: a policy that was tried, tightened and deleted."""

from datetime import datetime

from headroom.core.changes.authors import Via, acting
from policies import store
from policies.serializers import PolicySerializer

TRIED = "short-jobs"


@acting(user="demo", via=Via.ADMIN)
def try_a_policy(*, now: datetime) -> None:
    document = PolicySerializer().run_validation({"name": TRIED, "max_duration": 86400, "comment": "Waits are long."})
    policy = store.add_policy(document=document, author="", now=now)
    tighter = document | {"max_duration": 43200, "comment": "They still are."}
    store.change_policy(policy=policy, document=tighter, author="", now=now)
    store.remove_policy(policy=policy)
