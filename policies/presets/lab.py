"""This preset suits a few GPU servers shared by a team. Its ratios and quotas are shares, so it fits any node."""

from headroom.common.units import CPU, DISK, GPU, RAM
from policies.rules.document import ConstraintEntry, PolicyDocument

THREE_DAYS = 3 * 86400

# On a node with few cores, a maximum per CPU is the whole node. There `leave` is what stops a job.
PER_CPU: list[ConstraintEntry] = [
    {"id": RAM, "max": "400%", "default": "50%", "leave": "25%"},
    {"id": DISK, "max": "800%", "leave": "25%"},
]
# A job on every card still leaves a quarter of the node to the system and to jobs without a GPU.
PER_GPU: list[ConstraintEntry] = [{"id": CPU, "default": "75%"}, {"id": RAM, "default": "75%"}]
DOCUMENTS: list[PolicyDocument] = [
    {
        "name": "shared-lab",
        "description": "Keeps the GPUs usable, and leaves everybody a turn.",
        "resources": [
            {"id": CPU, "constraints": PER_CPU},
            {"id": RAM, "min": 0.125},
            {"id": GPU, "step": 1, "constraints": PER_GPU},
        ],
        "keep_per_idle_gpu": {CPU: "50%", RAM: "50%"},
        "max_duration": THREE_DAYS,
        "quotas": [
            {"per": "user", "resources": dict.fromkeys((CPU, RAM, GPU), "50%"), "at_least_one_node": True},
            {"per": "user_on_model", "resources": {GPU: "50%"}, "at_least_one_node": True},
        ],
    }
]
