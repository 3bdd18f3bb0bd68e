"""Drives the scheduler by hand, on a ledger in memory. It imports nothing of Django."""

from jobs.scheduler import MemoryLedger, ResourceRequest, admit, run_cycle
from jobs.scheduler.memory_ledger import SimulatedJob


class SteppedLedger(MemoryLedger):
    def submit(self, request: ResourceRequest, *, queue: bool = True) -> SimulatedJob:
        """Admit a job now. The record that is returned is kept up to date."""
        job = SimulatedJob(request)
        admit(self, job, request, queue=queue)
        return job

    def finish(self, job: SimulatedJob) -> None:
        """End a job now, unless it has ended, and give what it frees to the queue."""
        if job.id in self.live:
            self.end(job.id)
        run_cycle(self)

    def advance_to(self, now: float) -> None:
        """Move the clock on, with a tick whenever something is due on the way, and one at the end."""
        if self.fleet.preemptible:
            self.tick()  # A real clock would evict within a second.
        while self.fleet.now < now:
            self.fleet.set_time(max(self.fleet.now, min(now, self.next_due())))
            self.tick()
