"""Imports an Ocean node's configuration, mirrors a running one, and exports rules in its form."""

from integrations.integration import MIB, AdminPage, Importer, Integration, Route
from nodes.sources.registry import SourceKind

OCEAN = SourceKind("ocean", "Ocean node", needs_url=True, mirrored=True, weight=50)

INTEGRATION = Integration(
    name="ocean",
    importer=Importer(
        title="Ocean",
        description="A resources list, DOCKER_COMPUTE_ENVIRONMENTS or a computeEnvironments reply.",
        reader="integrations.ocean.reader:read",
        max_bytes=MIB // 2,
        brings_policies=True,
    ),
    source_kind=OCEAN,
    tasks="integrations.ocean.mirror",
    poll_task="policies.tasks.start_mirrors",
    signals="integrations.ocean.sources",
    api_routes=(Route("export/ocean/", "integrations.ocean.views:OceanExportView", "export-ocean"),),
    admin_pages=(
        AdminPage(
            path="export/ocean/",
            view="integrations.ocean.views:export_page",
            name="export_ocean",
            title="Export to Ocean",
            icon="download",
            description="A node’s rules as Ocean reads them.",
            listed_if="integrations.ocean.views.has_ocean_nodes",
        ),
    ),
    node_section="integrations.ocean.views:node_section",
)
