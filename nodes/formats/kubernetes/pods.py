"""What a pod takes from its node, worked out as the scheduler does."""

from difflib import get_close_matches

from nodes.formats.kubernetes.quantities import Nanos
from nodes.formats.kubernetes.tree import Part

PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
ENDED = ("Succeeded", "Failed")
POD_LEVEL = ("cpu", "memory", "hugepages-")
SECTIONS = ("requests", "limits", "claims")
NO_STATUS = Part(None)


def effective_request(spec: Part, status: Part = NO_STATUS) -> Nanos:
    """With its `status`, a pod that is being resized counts at the larger of its sizes."""
    states = {
        state.text("name"): state
        for key in ("containerStatuses", "initContainerStatuses")
        for state in status.each(key)
    }
    infeasible = status.text("resize") == "Infeasible" or any(
        condition.text("type") == "PodResizePending" and condition.text("reason") == "Infeasible"
        for condition in status.each("conditions")
    )

    def of_running(container: Part) -> Nanos:
        state = states.get(container.text("name"), NO_STATUS)
        granted = _larger(state["resources"]["requests"].quantities(), state["allocatedResources"].quantities())
        return granted if granted and infeasible else _larger(_asked(container), granted)

    sidecars: Nanos = {}
    starting: Nanos = {}
    for container in spec.each("initContainers"):
        if container.text("restartPolicy") == "Always":
            sidecars = _sum(sidecars, of_running(container))
        else:
            starting = _larger(starting, _sum(sidecars, _asked(container)))
    total = _larger(starting, _sum(sidecars, *map(of_running, spec.each("containers"))))
    # A pod-level limit stands in for the request only where no container has one.
    limits, requests = (_pod_level(spec["resources"][section]) for section in ("limits", "requests"))
    return _sum(limits | total | requests, spec["overhead"].quantities())


def _asked(container: Part) -> Nanos:
    """A limit is also the request where none is given. The API server fills that in for pods, but not in templates."""
    resources = container["resources"]
    for key in resources.value:
        if key not in SECTIONS and (meant := get_close_matches(key[:40], SECTIONS, 1, 0.75)):
            raise resources.fault(key, f"{key[:40]!r} is unknown. Did you mean {meant[0]!r}?")
    return resources["limits"].quantities() | resources["requests"].quantities()


def _pod_level(section: Part) -> Nanos:
    return {key: value for key, value in section.quantities().items() if key.startswith(POD_LEVEL)}


def _sum(*parts: Nanos) -> Nanos:
    total: Nanos = {}
    for part in parts:
        for key, value in part.items():
            total[key] = total.get(key, 0) + value
    return total


def _larger(one: Nanos, other: Nanos) -> Nanos:
    return one | {key: max(value, one.get(key, 0)) for key, value in other.items()}
