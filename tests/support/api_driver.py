"""Builds a fleet and submits jobs through the API."""

import json
from datetime import datetime, timedelta

from django.utils import timezone

from jobs import reconcile


def ok(reply, status=200):
    assert reply.status_code == status, reply.content.decode()[:800]
    return json.loads(reply.getvalue()) if getattr(reply, "streaming", False) else reply.json()


def codes(answer):
    return {reason["code"] for reason in answer["reasons"]}


def starts_in(answer):
    start = answer["estimated_start"]
    return start and (datetime.fromisoformat(start) - timezone.now()).total_seconds()


def in_seconds(seconds):
    return (timezone.now() + timedelta(seconds=seconds)).isoformat()


def suggested(answer):
    return {each["kind"]: each["resources"] for each in answer["suggestions"]}


def complaints(reply, status=400):
    """The messages of an error reply, by field."""
    return {error["attr"]: error["detail"] for error in ok(reply, status)["errors"]}


class ApiDriver:
    """Keyword arguments that are not fields of a job or a node are amounts."""

    JOB = ("start_at", "user", "node", "labels", "app", "tier", "sku", "duration", "lease", "queue", "name", "fill")
    JOB += ("gpu_memory", "gpu_model")
    NODE = ("labels", "reserved", "overcommit", "overhead", "state", "sources")

    def __init__(self, api, traveller=None):
        self.api, self.traveller = api, traveller

    def node(self, name="a", **given):
        fields = {key: given.pop(key) for key in self.NODE if key in given}
        return ok(self.api.post("/api/v1/nodes/", {"name": name, "capacity": given} | fields), 201)

    def gpu_node(self, name, *cards, **given):
        """Adds a node whose agent has described these cards, each as its model and MiB."""
        self.node(name, **{"cpu": 32, "ram": 128, "gpu": len(cards)} | given)
        described = [{"index": n, "model": model, "memory_total": f"{mib}Mi"} for n, (model, mib) in enumerate(cards)]
        self.sample(name, cards=described)

    def show(self, name="a"):
        return ok(self.api.get(f"/api/v1/nodes/{name}/"))

    def change(self, name="a", **fields):
        return ok(self.api.patch(f"/api/v1/nodes/{name}/", fields))

    def limits(self, name="a", **query):
        found = ok(self.api.get(f"/api/v1/nodes/{name}/limits/", query))["resources"]
        return {resource: (limit["min"], limit["max"]) for resource, limit in found.items()}

    def sample(self, name="a", **sample):
        ok(self.api.post(f"/api/v1/nodes/{name}/samples/", sample))

    def policy(self, name="p", **document):
        return ok(self.api.post("/api/v1/policies/", {"name": name} | document), 201)

    def replace(self, name="p", **document):
        return ok(self.api.put(f"/api/v1/policies/{name}/", {"name": name} | document))

    def body(self, **given):
        fields = {key: given.pop(key) for key in self.JOB if key in given}
        return {"user": "ann", "queue": False} | fields | ({"resources": given} if given else {})

    def check(self, **given):
        return ok(self.api.post("/api/v1/check/", self.body(**given)))

    def submit(self, **given):
        return self.api.post("/api/v1/jobs/", self.body(**given))

    def start(self, **given):
        job = ok(self.submit(**given), 201)
        assert job["state"] == "running", job
        return job

    def enqueue(self, **given):
        job = ok(self.submit(queue=True, **given), 201)
        assert job["state"] == "queued", job
        return job

    def job(self, job):
        return ok(self.api.get(f"/api/v1/jobs/{job['id']}/"))

    def states(self, *jobs):
        return [self.job(job)["state"] for job in jobs]

    def act(self, job, action, **body):
        return self.api.post(f"/api/v1/jobs/{job['id']}/{action}/", body)

    def book(self, seconds, duration, **given):
        """Books ahead for a time that is this many seconds away."""
        return self.enqueue(start_at=in_seconds(seconds), duration=duration, **given)

    def close(self, begins, ends, name="a", **fields):
        """Plans maintenance between times that are this many seconds away."""
        window = {"from": in_seconds(begins), "to": in_seconds(ends)} | fields
        return self.api.post(f"/api/v1/nodes/{name}/maintenance/", window)

    def finish(self, job):
        return ok(self.act(job, "finish"))

    def wait(self, seconds=0):
        """Moves time on, and lets the clock tick once."""
        self.traveller.shift(timedelta(seconds=seconds))
        reconcile.tick(now=timezone.now())
