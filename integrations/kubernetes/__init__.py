"""Imports a dump of a Kubernetes cluster, mirrors a running one, and answers its admission webhook."""

from click import File, Option

from integrations.integration import MIB, Importer, Integration, Manifests, Route
from nodes.sources.registry import SourceKind

MAX_BYTES = 64 * MIB
KUBERNETES = SourceKind("kubernetes", "Kubernetes", mirrored=True, takes_pods=True, listed_by="its cluster", weight=60)

INTEGRATION = Integration(
    name="kubernetes",
    importer=Importer(
        title="Kubernetes",
        description="The output of kubectl get nodes,pods,quota,limits -A -o json or -o yaml.",
        reader="integrations.kubernetes.reader:read",
        max_bytes=MAX_BYTES,
    ),
    source_kind=KUBERNETES,
    settings="integrations.kubernetes.settings:KubernetesSettings",
    tasks="integrations.kubernetes.mirror",
    poll_task="policies.tasks.mirror_cluster",
    notices="integrations.kubernetes.mirror:notices",
    api_routes=(
        # The API server drops a slash at the end of a webhook's URL.
        Route(
            path="kubernetes/admission/<str:secret>",
            view="integrations.kubernetes.webhook.review:AdmissionReviewView",
            name="kubernetes-admission",
        ),
    ),
    manifests=Manifests(
        parts=("all", "rbac", "webhook"),
        render="integrations.kubernetes.manifests:render",
        options=(
            Option(["--url"], help="Headroom's address as the other system reaches it. Default: HEADROOM_PUBLIC_URL."),
            Option(["--ca-file"], type=File("rb"), help="The PEM authority behind that address, unless it is public."),
            Option(
                ["--namespace"], default="headroom", show_default=True, help="For the service account. It is exempt."
            ),
            Option(
                ["--strict"], is_flag=True, help="Refuse pods while Headroom cannot be reached (failurePolicy: Fail)."
            ),
        ),
    ),
)
