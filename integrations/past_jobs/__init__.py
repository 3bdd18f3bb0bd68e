"""Imports jobs that have ended elsewhere, from the output of `sacct -P` or from a sheet."""

from integrations.integration import MIB, Importer, Integration

INTEGRATION = Integration(
    name="jobs",
    importer=Importer(
        title="Past jobs",
        description="The output of sacct -P, or CSV or .xlsx with id, user, submitted, started, ended and cpu."
        " They count in usage, and can be replayed.",
        reader="integrations.past_jobs.reader:read",
        max_bytes=64 * MIB,
        brings_past_jobs=True,
    ),
)
