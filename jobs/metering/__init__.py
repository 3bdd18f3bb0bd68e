"""Measured use: collecting it, storing it, attributing it to jobs and adding it up."""

from jobs.metering.job_use import record_job_use
from jobs.metering.pushes import record_samples
from jobs.metering.signals import measured

__all__ = ["measured", "record_job_use", "record_samples"]
