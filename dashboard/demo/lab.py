"""Describes the simulated lab's servers, people and policies, as the API would take them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from headroom.accounts.invitations.links import InvitationKeys
from headroom.accounts.invitations.plans import plan_invitations
from headroom.accounts.models import Identity
from headroom.accounts.users import save_user
from headroom.common.units import STANDARD
from headroom.core.changes.authors import Via, acting
from nodes import inventory
from nodes.serializers import NodeSerializer
from nodes.sources.agent import AGENT
from policies import store
from policies.presets import lab
from policies.rules.document import LendingDocument, PolicyDocument
from policies.serializers import PolicySerializer

TRIED = "short-jobs"


@dataclass(frozen=True)
class ServerModel:
    cpu: int
    ram: int
    disk: int
    gpu: int = 0
    model: str = ""
    card_mib: int = 0
    card_name: str = ""


H100 = ServerModel(160, 1536, 7000, 8, "H100", 81559, "NVIDIA H100 80GB HBM3")
A100 = ServerModel(128, 1024, 7000, 8, "A100", 81920, "NVIDIA A100-SXM4-80GB")
L40S = ServerModel(64, 512, 3500, 4, "L40S", 46068, "NVIDIA L40S")
RTX = ServerModel(32, 256, 1800, 4, "RTX-3090", 24576, "NVIDIA GeForce RTX 3090")
PREP = ServerModel(64, 512, 9000)

SERVERS = {
    "gpu-01": A100,
    "gpu-02": RTX,
    "gpu-03": L40S,
    "gpu-04": H100,
    "gpu-05": H100,
    "gpu-06": A100,
    "gpu-07": L40S,
    "gpu-08": RTX,
    "prep-01": PREP,
    "prep-02": PREP,
}
DRAINING, SILENT, SURGING = "gpu-07", "gpu-08", "prep-02"
UNBOOKED_CARD = ("gpu-06", 7)
"""Somebody uses this card without a job."""
OUTSIDE_USE = {"cpu": 14, "ram": 160}
"""That person's program takes this much of the same server, in cores and GiB."""
INTRUDED_CARD = ("gpu-04", 0)
INTRUDER = "speech-2"
"""This is that person, who also keeps a notebook on a card that others book."""
ABSENT_CARD = ("gpu-01", 7)
"""The driver no longer lists this card."""

GROUPS = {"language": 3, "vision": 3, "speech": 2, "robotics": 2, "data": 2}
NEWCOMERS = "vision-intern, vision\nspeech-intern, speech"
APPLICANT = {
    "issuer": "https://sso.example.org",
    "subject": "simulated",
    "username": "robotics-guest",
    "email": "robotics-guest@example.org",
    "email_verified": True,
    "groups": ["robotics"],
}
"""This person waits for approval, as after a first single sign-on. The demo never calls the issuer."""
USERS = {f"{group}-{number}": group for group, size in GROUPS.items() for number in range(1, size + 1)}

IDLE_GPU_RESERVE: dict[str, float | str] = {"cpu": "25%", "ram": "25%"}
(SHARED_LAB,) = lab.DOCUMENTS
LENDING: LendingDocument = {"mid": {}, "batch": {}, "warm_up": 1800}
POLICIES: list[PolicyDocument] = [
    # The preset gives out whole cards, and these servers share theirs.
    SHARED_LAB | {"except": {"labels": {"gpu-model": [L40S.model, RTX.model]}}},
    {
        "name": "fair-share",
        "description": "Everybody gets a turn, and no job runs for more than three days.",
        "resources": [{"id": "cpu", "min": 1, "default": 4}, {"id": "ram", "min": 1}],
        "max_duration": 3 * 86400,
        "max_queued": 20,
        "max_idle": 4 * 3600,
        "quotas": [{"per": "user", "resources": {"gpu": 12}}, {"per": "group", "resources": {"gpu": "50%"}}],
    },
    {
        "name": "gpu-ratios",
        "description": "A job takes CPU and RAM in proportion to its GPUs, by each server's own ratios.",
        "applies_to": {"labels": {"pool": "gpu"}},
        "resources": [
            {"id": "cpu", "constraints": [{"id": "ram", "min": "25%", "max": "200%"}]},
            {"id": "gpu", "constraints": [{"id": "cpu", "min": "25%", "max": "250%"}, {"id": "ram", "max": "150%"}]},
        ],
    },
    {
        "name": "half-a-server",
        "description": "No job takes more than half of an A100 server.",
        "applies_to": {"labels": {"gpu-model": A100.model}},
        "resources": [{"id": name, "max": getattr(A100, name) // 2} for name in STANDARD],
    },
    {
        "name": "feed-idle-gpus",
        "description": "Keeps enough beside each idle GPU for a job to use it.",
        "applies_to": {"labels": {"gpu-model": L40S.model}},
        "keep_per_idle_gpu": IDLE_GPU_RESERVE,
    },
    {
        "name": "feed-idle-gpus-trial",
        "description": "The same for the older servers, where so far it only warns.",
        "mode": "warn",
        "applies_to": {"labels": {"gpu-model": RTX.model}},
        "keep_per_idle_gpu": IDLE_GPU_RESERVE,
    },
    {
        "name": "h100-sizes",
        "description": "The H100 servers come in four sizes, which always pack.",
        "applies_to": {"labels": {"gpu-model": H100.model}},
        "skus": {f"h100-{n}": {"cpu": 18 * n, "ram": 176 * n, "disk": 800 * n, "gpu": n} for n in (1, 2, 4, 8)},
        "skus_only": True,
    },
    {
        "name": "lend-idle",
        "description": "What is booked but idle on the CPU servers is lent to mid and batch jobs.",
        "applies_to": {"labels": {"pool": "cpu"}},
        "lending": LENDING,
    },
]


@acting(user="demo", via=Via.ADMIN)
def install(*, now: datetime) -> None:
    for name, group in USERS.items():
        save_user(name=name, groups=[group])
    plan_invitations(NEWCOMERS, role="submitter").carry_out(InvitationKeys())
    Identity.objects.get_or_create(subject=APPLICANT["subject"], defaults=APPLICANT)
    for name, server in SERVERS.items():
        inventory.add_node(**NodeSerializer().run_validation(_node(name, server)))
    for document in POLICIES:
        store.add_policy(document=PolicySerializer().run_validation(document), author="demo", now=now)


def _node(name: str, server: ServerModel) -> dict[str, Any]:
    return {
        "name": name,
        "capacity": {resource: amount for resource in STANDARD if (amount := getattr(server, resource))},
        "labels": {"gpu-model": server.model, "pool": "gpu"} if server.gpu else {"pool": "cpu"},
        "sources": [{"kind": AGENT.name}],
    }


@acting(user="demo", via=Via.ADMIN)
def try_a_policy(*, now: datetime) -> None:
    """Give the change log something to tell: a policy that was tried, tightened and deleted."""
    document = PolicySerializer().run_validation({"name": TRIED, "max_duration": 86400, "comment": "Waits are long."})
    policy = store.add_policy(document=document, author="", now=now)
    tighter = document | {"max_duration": 43200, "comment": "They still are."}
    store.change_policy(policy=policy, document=tighter, author="", now=now)
    store.remove_policy(policy=policy)
