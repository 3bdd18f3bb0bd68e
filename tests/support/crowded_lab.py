"""A lab whose imported past has people waiting beside stranded cards."""

from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from tests.support.lab import post

DAILY = [("prep", 8, 0, 6, 32, 0)] * 3 + [("train", 9, 5, 4, 4, 1)] * 8
"""Each job has its user, the hour of its submission, the hours that it waited and ran, and its CPUs and GPUs."""
KEEP = {"name": "keep", "keep_per_idle_gpu": {"cpu": 4}}


def add_nodes(api, gpu=4):
    for name, cards in (("a", gpu), ("b", gpu), ("c", 0)):
        post(api, "nodes/", {"name": name, "capacity": {"cpu": 32, "ram": 256} | ({"gpu": cards} if cards else {})})


def import_days(api, daily=DAILY, days=9, group="", days_ago=12):
    """Imports the same jobs for each day, and returns the first day."""
    first = (timezone.now() - timedelta(days_ago)).replace(hour=0, minute=0, second=0, microsecond=0)
    rows = ["id,user,group,submitted,started,ended,cpu,ram,gpu"]
    for day in range(days):
        for user, hour, waited, ran, cpu, gpu in daily:
            times = [
                (first + timedelta(day, hours=at)).isoformat() for at in (hour, hour + waited, hour + waited + ran)
            ]
            rows.append(",".join(map(str, [len(rows), user, group, *times, cpu, 1, gpu])))
    sheet = SimpleUploadedFile("jobs.csv", "\n".join(rows).encode())
    reply = api.post("/api/v1/import/jobs/", {"file": sheet}, format="multipart")
    assert reply.status_code == 200, reply.text
    return first.date()
