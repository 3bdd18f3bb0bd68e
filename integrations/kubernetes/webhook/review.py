"""Serves the validating admission webhook, which answers an AdmissionReview."""

import logging
from collections.abc import Collection
from datetime import datetime
from functools import cache
from typing import Any

from django.utils import timezone
from django.utils.crypto import constant_time_compare
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headroom.common import units
from headroom.core.errors import Invalid
from integrations.imports.contents import printable
from integrations.kubernetes import quantities
from integrations.kubernetes.manifests import webhook_secret
from integrations.kubernetes.objects import KubernetesObject, ParseError, loads
from integrations.kubernetes.settings import kubernetes_settings
from integrations.kubernetes.webhook.decision import PodDecision, decide, uncounted_devices
from integrations.kubernetes.webhook.workloads import WORKLOADS, Pod
from jobs.fleet_view import viewing
from policies.rules.messages import message
from policies.rules.reasons import Reason
from policies.rules.suggest import Suggestion, distinct

VERSION = "admission.k8s.io/v1"
MAX_REASONS = 8
MAX_WARNING = 256
"""The API server may cut a longer warning."""


def review(*, body: bytes, exempt: Collection[str], now: datetime) -> dict[str, Any]:
    """Return the reply to an AdmissionReview. Nothing is changed, so a dry run needs no special care."""
    try:
        request = KubernetesObject(loads(body))["request"]
        uid = request.text("uid")
    except (ValueError, RecursionError):
        uid = ""
    if not uid:
        raise Invalid("The body has to be an AdmissionReview in JSON, with request.uid.", code="parse_error")
    try:
        response = _response(request, exempt, now)
    except ParseError as error:
        # An error would be let through under failurePolicy Ignore, and so be a way around the rules.
        response = _denial(f"Headroom cannot read this object: {error}")
    return {"apiVersion": VERSION, "kind": "AdmissionReview", "response": {"uid": printable(uid)} | response}


def _response(request: KubernetesObject, exempt: Collection[str], now: datetime) -> dict[str, Any]:
    kind = request["kind"].text("kind")
    namespace = request.text("namespace")
    operation = request.text("operation")
    workload = WORKLOADS.get(kind)
    if (
        workload is None
        or workload.group != request["kind"].text("group")
        or operation not in ("CREATE", "UPDATE")
        or namespace in exempt
    ):
        return {"allowed": True}
    pod = Pod.within(request["object"], workload)
    if operation == "UPDATE" and Pod.within(request["oldObject"], workload).amounts == pod.amounts:
        return {"allowed": True}
    with viewing(now) as fleet:
        decision = decide(fleet, pod, namespace)
        uncounted = uncounted_devices(fleet, pod, namespace)
    response = _denial(_refusal(decision, pod, kind)) if decision.refusals else {"allowed": True}
    warnings = uncounted[:MAX_REASONS] + [_in_words(reason) for reason in decision.warnings[:MAX_REASONS]]
    if decision.fits_no_node:
        warnings.insert(0, "No node that Headroom knows of could take this pod, so it may stay Pending.")
    return response | ({"warnings": [printable(text)[:MAX_WARNING] for text in warnings]} if warnings else {})


def _denial(text: str) -> dict[str, Any]:
    lines = "\n".join(map(printable, text.split("\n")))
    return {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": lines}}


def _refusal(decision: PodDecision, pod: Pod, kind: str) -> str:
    whose = "This pod" if kind == "Pod" else f"Each pod of this {kind}"
    lines = [f"{whose} requests {_as_requests(pod.amounts, pod) or 'nothing'}, which no node it could land on allows."]
    lines += [f"- {_in_words(reason)}" for reason in decision.refusals[:MAX_REASONS]]
    if len(decision.refusals) > MAX_REASONS:
        lines.append(f"- And {len(decision.refusals) - MAX_REASONS} more.")
    return "\n".join(lines + [_advice(suggestion, pod) for suggestion in distinct(decision.suggestions)])


def _in_words(reason: Reason) -> str:
    return message(reason) + (f" (Policy {reason.policy})" if reason.policy else "")


def _advice(suggestion: Suggestion, pod: Pod) -> str:
    amounts = {name: amount for name, amount in suggestion.amounts.items() if amount or name in pod.amounts}
    return f"Allowed in total ({suggestion.kind}): {_as_requests(amounts, pod)}"


def _as_requests(amounts: units.Amounts, pod: Pod) -> str:
    """Return the amounts in a form that can be pasted between the braces of `requests: {}`."""
    keys = quantities.KEYS | ({units.GPU: pod.gpu_key} if pod.gpu_key else {})
    return ", ".join(
        f"{keys.get(name, name)}: {quantities.write(name, amounts[name])}" for name in units.ordered(amounts)
    )


@cache
def warn_of_wrong_path() -> None:
    """Log a warning once in a process. The cluster itself says nothing, and admits the pod."""
    logging.getLogger("headroom").warning(
        "Kubernetes: the webhook was called with a wrong secret. Apply `headroom manifests`, run with these settings."
    )


class AdmissionReviewView(APIView):
    authentication_classes = ()
    permission_classes = ()

    @extend_schema(
        operation_id="review_admission",
        request={"application/json": OpenApiTypes.OBJECT},
        responses=OpenApiTypes.OBJECT,
    )
    def post(self, request: Request, secret: str) -> Response:
        """Answers a Kubernetes AdmissionReview. It takes no token: `headroom manifests` prints the secret path."""
        # Django names the path when it logs a failure.
        request._request.path = request.path.replace(secret, "***")
        if not constant_time_compare(secret, webhook_secret()):
            warn_of_wrong_path()
            raise PermissionDenied("This is not the webhook's path. `headroom manifests webhook` prints it.")
        return Response(
            review(
                body=request._request.body,
                exempt=kubernetes_settings().exempt_namespaces,
                now=timezone.now(),
            )
        )
