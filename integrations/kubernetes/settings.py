"""Reads the Kubernetes settings from the environment."""

from dataclasses import dataclass
from typing import Self, cast

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from headroom.core import environment as env
from integrations.integration import IntegrationSettings


@dataclass(frozen=True)
class ClusterAccess:
    """This says how to reach a cluster. Without a `kubeconfig`, the service account of Headroom's own pod is used."""

    kubeconfig: str
    context: str
    page_size: int
    timeout: float


@dataclass(frozen=True)
class KubernetesSettings(IntegrationSettings):
    access: ClusterAccess
    exempt_namespaces: tuple[str, ...]
    secret: str

    @classmethod
    def read(cls, *, collect_seconds: float, demo: bool) -> Self:
        access = ClusterAccess(
            kubeconfig=env.text("HEADROOM_KUBECONFIG"),
            context=env.text("HEADROOM_KUBERNETES_CONTEXT"),
            page_size=int(env.number("HEADROOM_KUBERNETES_PAGE", 500, least=1, most=10_000)),
            timeout=env.number("HEADROOM_KUBERNETES_TIMEOUT", 120, least=0.1, most=3600),
        )
        in_cluster = env.switch("HEADROOM_KUBERNETES_IN_CLUSTER")
        if access.kubeconfig and in_cluster:
            raise ImproperlyConfigured("Set HEADROOM_KUBECONFIG or HEADROOM_KUBERNETES_IN_CLUSTER, and not both.")
        if access.context and not access.kubeconfig:
            raise ImproperlyConfigured(
                "HEADROOM_KUBERNETES_CONTEXT needs HEADROOM_KUBECONFIG, the path of a kubeconfig."
            )
        seconds = env.number("HEADROOM_KUBERNETES_SECONDS", collect_seconds, least=0.1)
        return cls(
            poll_seconds=seconds if (access.kubeconfig or in_cluster) and not demo else None,
            access=access,
            exempt_namespaces=(
                "kube-system",
                "kube-public",
                "kube-node-lease",
                *env.words("HEADROOM_KUBERNETES_EXEMPT"),
            ),
            secret=env.text("HEADROOM_KUBERNETES_SECRET"),
        )


def kubernetes_settings() -> KubernetesSettings:
    return cast(KubernetesSettings, settings.INTEGRATIONS["kubernetes"])
