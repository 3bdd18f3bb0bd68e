from pkgutil import resolve_name

from django.urls import path
from rest_framework.routers import SimpleRouter

from headroom.api import (
    capacity,
    changes,
    imports,
    jobs,
    limits,
    maintenance,
    me,
    metering,
    nodes,
    policies,
    proposals,
    replays,
)
from headroom.api.exports import views as exports
from integrations.registry import INTEGRATIONS

router = SimpleRouter()
router.register("jobs", jobs.JobViewSet, "job")
router.register("nodes", nodes.NodeViewSet, "node")
router.register("policies", policies.PolicyViewSet, "policy")
router.register("proposals", proposals.ProposalViewSet, "proposal")
router.register("purchases", proposals.PurchaseViewSet, "purchase")
router.register("replays", replays.ReplayViewSet, "replay")

urlpatterns = [
    path("nodes/<str:name>/samples/", metering.SamplesView.as_view(), name="node-samples"),
    path("nodes/<str:name>/history/", metering.HistoryView.as_view(), name="node-history"),
    path("nodes/<str:name>/maintenance/", maintenance.MaintenanceView.as_view(), name="node-maintenance"),
    path("nodes/<str:name>/maintenance/<int:id>/", maintenance.WindowView.as_view(), name="node-window"),
    path("usage/", metering.UsageView.as_view(), name="usage"),
    path("usage.csv", metering.UsageCsvView.as_view(), name="usage-csv"),
    path("capacity/", capacity.CapacityView.as_view(), name="capacity"),
    path("me/", me.MeView.as_view(), name="me"),
    path("me/token/", me.OwnTokenView.as_view(), name="own-token"),
    path("limits/", limits.FleetLimitsView.as_view(), name="limits"),
    path("changes/", changes.ChangeListView.as_view(), name="changes"),
    path("changes/<int:id>/restore/", changes.UndeletionView.as_view(), name="change-restore"),
    path("check/", jobs.CheckView.as_view(), name="check"),
    path("job-batches/", jobs.JobBatchView.as_view(), name="job-batches"),
    *router.urls,
    path("policy-preview/", policies.PolicyPreviewView.as_view(), name="policy-preview"),
    path("presets/", policies.PresetListView.as_view(), name="presets"),
    path("presets/<slug:name>/", policies.PresetAddView.as_view(), name="preset"),
    path("import/<slug:kind>/", imports.ImportView.as_view(), name="import"),
    path("export/nodes.json", exports.NodeJsonView.as_view(), name="export-nodes"),
    path("export/nodes.csv", exports.NodeCsvView.as_view(), name="export-nodes-csv"),
    *(
        path(route.path, resolve_name(route.view).as_view(), name=route.name)
        for integration in INTEGRATIONS
        for route in integration.api_routes
    ),
]
