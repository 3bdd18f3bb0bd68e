from celery import shared_task

from jobs.replays import runs


@shared_task(name="jobs.replays.tasks.run_waiting")
def run_waiting() -> None:
    runs.run_waiting()
