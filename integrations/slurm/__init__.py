"""Mirrors Slurm clusters from what their agents push, and says what `sbatch` would do with a request."""

from click import Option

from integrations.integration import Integration, Manifests, Route, ScriptCheck
from nodes.sources.registry import SourceKind, SourceSetting

CLUSTER = SourceSetting("cluster", label="Cluster", help_text="The Slurm cluster that the node is in.")
SLURM = SourceKind("slurm", "Slurm", settings=(CLUSTER,), mirrored=True, listed_by="its cluster", weight=65)

INTEGRATION = Integration(
    name="slurm",
    source_kind=SLURM,
    has_models=True,
    api_routes=(
        Route("slurm/report/", "integrations.slurm.api:SlurmReportView", "slurm-report"),
        Route("slurm/job-submit/", "integrations.slurm.sbatch.hook:JobSubmitView", "slurm-job-submit"),
    ),
    manifests=Manifests(("slurm",), "integrations.slurm.sbatch.hook:render", (Option(["--url"]),)),
    script_check=ScriptCheck(
        check="integrations.slurm.sbatch.answer:check",
        offered="integrations.slurm.sbatch.page:offered",
        form="integrations/slurm/sbatch_form.html",
    ),
    demo="integrations.slurm.simulation:advance",
    pages=(
        Route("will-it-run/sbatch/", "integrations.slurm.sbatch.page:sbatch_page", "slurm_sbatch"),
        Route("slurm/<name>/", "integrations.slurm.pages:cluster_page", "slurm_cluster"),
        Route("slurm/<name>/remove/", "integrations.slurm.pages:remove_cluster", "slurm_remove"),
    ),
    notices="integrations.slurm.pages:notices",
)
