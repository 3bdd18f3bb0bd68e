from jobs.models.allocation import Allocation, Pressure
from jobs.models.job import FAILED, IDLE_WARNING, Job, JobEvent
from jobs.models.mirrored import DeletedJob, FurtherNode, MirroredUse, Origin
from jobs.models.replay import ReplayRun
from jobs.models.usage import CapacityTotal, JobUse, UsageCursor, UsageTotal

__all__ = [
    "FAILED",
    "IDLE_WARNING",
    "Allocation",
    "CapacityTotal",
    "DeletedJob",
    "FurtherNode",
    "Job",
    "JobEvent",
    "JobUse",
    "MirroredUse",
    "Origin",
    "Pressure",
    "ReplayRun",
    "UsageCursor",
    "UsageTotal",
]
