"""Writes the manifests that a cluster needs for the mirror and for the webhook."""

import re
from base64 import b64encode
from collections.abc import Sequence
from typing import IO, Any

import click
from django.conf import settings
from django.http.request import validate_host
from django.urls import reverse
from django.utils.crypto import salted_hmac

from headroom.core.web.base_path import absolute_url
from headroom.core.web.hosts import host_of, site_url
from integrations.kubernetes.namespace_limits import KINDS
from integrations.kubernetes.settings import kubernetes_settings
from integrations.kubernetes.webhook.workloads import WORKLOADS

Manifest = dict[str, Any]

NAME = "headroom"
RBAC = "rbac.authorization.k8s.io"
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


def render(part: str, *, url: str | None, ca_file: IO[bytes] | None, namespace: str, strict: bool) -> str:
    """Return the YAML that `headroom manifests` prints."""
    import yaml

    if not _NAMESPACE.fullmatch(namespace):
        raise click.BadParameter("Use up to 63 lower-case letters, digits and dashes.", param_hint="--namespace")
    documents = _rbac(namespace) if part != "webhook" else []
    if part != "rbac":
        address = _https_address(url or settings.PUBLIC_URL)
        exempt = [*kubernetes_settings().exempt_namespaces, namespace]
        documents.append(_webhook(url=address, authority=_certificates(ca_file), exempt=exempt, strict=strict))
    return yaml.safe_dump_all(documents, sort_keys=False)


def _https_address(url: str) -> str:
    if not url.lower().startswith("https://"):
        raise click.UsageError(
            "Kubernetes calls a webhook only over https. Give --url https://NAME, or set HEADROOM_PUBLIC_URL. "
            "`headroom manifests rbac` needs neither."
        )
    address = site_url(url, setting="--url")
    if not validate_host(host_of(address), settings.ALLOWED_HOSTS):
        click.echo(f"Make sure that the server answers to {host_of(address)}: see HEADROOM_ALLOWED_HOSTS.", err=True)
    return address


def _certificates(file: IO[bytes] | None) -> bytes:
    """Return only the certificates in a PEM file, which may hold a private key too."""
    certificates = _CERTIFICATE.findall(file.read(2**20)) if file else []
    if file and not certificates:
        raise click.BadParameter("This file holds no PEM certificate.", param_hint="--ca-file")
    return b"".join(certificate + b"\n" for certificate in certificates)


def webhook_secret() -> str:
    """Return the secret in the webhook's path, since a managed API server sends no other credentials."""
    key = kubernetes_settings().secret or settings.SECRET_KEY
    return salted_hmac("kubernetes-admission", "", secret=key, algorithm="sha256").hexdigest()


def _rbac(namespace: str) -> list[Manifest]:
    """Return a service account that can list nodes, pods and the namespaces' limits, and do nothing else."""
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": NAME, "namespace": namespace}},
        {
            "apiVersion": f"{RBAC}/v1",
            "kind": "ClusterRole",
            "metadata": {"name": NAME},
            "rules": [{"apiGroups": [""], "resources": ["nodes", "pods", *KINDS.values()], "verbs": ["list"]}],
        },
        {
            "apiVersion": f"{RBAC}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": NAME},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": namespace}],
        },
    ]


def _webhook(*, url: str, authority: bytes, exempt: Sequence[str], strict: bool) -> Manifest:
    """Return the webhook's configuration. Unless `strict`, everything is admitted while Headroom is out of reach."""
    resources: dict[str, list[str]] = {"": ["pods/resize"]}
    for workload in WORKLOADS.values():
        resources.setdefault(workload.group, []).append(workload.resource)
    target = {"url": absolute_url(reverse("api:kubernetes-admission", args=[webhook_secret()]), address=url)}
    hook = {
        "name": "sizes.headroom.internal",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail" if strict else "Ignore",
        "timeoutSeconds": 5,
        "clientConfig": target | ({"caBundle": b64encode(authority).decode()} if authority else {}),
        "namespaceSelector": {
            "matchExpressions": [
                {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": sorted({*exempt})}
            ]
        },
        "rules": [
            {
                "apiGroups": [group],
                "apiVersions": ["v1"],
                "operations": ["CREATE", "UPDATE"],
                "resources": sorted(names),
            }
            for group, names in resources.items()
        ],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": NAME},
        "webhooks": [hook],
    }
