"""A small lab in which each thing that pages point out has happened once. It is built through the API."""

from datetime import timedelta

from django.utils import timezone

HOSTILE = "<img src=x onerror=alert(1)> \"'&amp; %{x}"
SECRET_URL = "http://probe:hunter2@127.0.0.1:1/metrics"
FAIR = {
    "name": "fair",
    "resources": [{"id": "cpu", "max": 24}, {"id": "gpu", "step": 1, "constraints": [{"id": "cpu", "min": 4}]}],
    "except": {"users": ["zelda"]},
}
LENDING = {"name": "lend", "applies_to": {"nodes": ["busy"]}, "lending": {"mid": {}, "batch": {}, "warm_up": 0}}


def post(api, path, body):
    reply = api.post(f"/api/v1/{path}", body)
    assert reply.status_code < 300, reply.text
    return reply.json() if reply.content else None


def build_lab(api):
    """`busy` has an idle job and an unbooked card, `lopsided` strands 3 GPUs, and `silent` is stale."""
    gpu_node = {"cpu": 32, "ram": 256, "gpu": 4}
    post(api, "nodes/", {"name": "busy", "capacity": gpu_node, "labels": {"gpu-model": "A100", "note": HOSTILE}})
    post(api, "nodes/", {"name": "lopsided", "capacity": gpu_node, "labels": {"gpu-model": HOSTILE}})
    sources = [{"kind": "node_exporter", "url": SECRET_URL}]
    post(api, "nodes/", {"name": "silent", "capacity": {"cpu": 64, "ram": 128}, "sources": sources})
    for policy in (FAIR, LENDING):
        post(api, "policies/", policy)
    jobs = [
        post(api, "jobs/", {"user": user, "node": node, "name": HOSTILE, "resources": resources})
        for user, node, resources in [
            ("annika", "busy", {"cpu": 8, "ram": 64, "gpu": 1}),
            ("boris", "lopsided", {"cpu": 24, "ram": 16, "gpu": 1}),
            ("annika", "lopsided", {"cpu": 6, "ram": 16}),
            ("boris", "lopsided", {"cpu": 20, "ram": 16}),
        ]
    ]
    now = timezone.now()
    past = [
        {"at": (now - timedelta(minutes=minutes)).isoformat(), "used": {"cpu": 2, "ram": 10}}
        for minutes in (31, 30, 29, 6, 5)
    ]
    post(api, "nodes/silent/samples/", past)
    held = jobs[0]["cards"][0]
    cards = [{"index": held, "util": 0.01, "memory": 2}, {"index": (held + 1) % 4, "util": 0.9, "memory": 30}]
    latest = {"used": {"cpu": 3, "ram": 20}, "cards": cards, "jobs": {jobs[0]["id"]: {"cpu": 1, "ram": 8}}}
    post(api, "nodes/busy/samples/", [*past, latest])
    return jobs


def add_many(api, count, prefix="n"):
    rows = "".join(f"{prefix}{number:04},{8 + number % 7},64,2,r{number % 10}\n" for number in range(count))
    reply = api.generic("POST", "/api/v1/import/nodes/", f"name,cpu,ram,gpu,rack\n{rows}", "text/csv")
    assert reply.status_code == 200, reply.text
