"""Answers `job_submit.lua`, by Headroom's own policies. Slurm's limits are left to Slurm."""

import re
from collections.abc import Mapping
from datetime import datetime
from importlib.resources import files
from urllib.parse import parse_qsl

import click
from django.conf import settings
from django.http import HttpResponse
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.views import APIView

from headroom.core.errors import Invalid
from headroom.core.web.base_path import absolute_url
from headroom.core.web.hosts import site_url
from integrations.imports.contents import printable
from integrations.slurm.sbatch.findings import SlurmFinding
from integrations.slurm.sbatch.forecast import Forecaster
from integrations.slurm.sbatch.job_description import options_of
from integrations.slurm.sbatch.own_policies import PolicyJudge
from integrations.slurm.sbatch.request import BatchRequest
from integrations.slurm.sbatch.script import write
from integrations.slurm.sbatch.suggestions import suggest
from integrations.slurm.store import clusters, note_hook

ALLOW, REFUSE = "allow", "refuse"
MAX_LINES = 8


def hook_secret() -> str:
    return salted_hmac("slurm-job-submit", "", algorithm="sha256").hexdigest()


def render(part: str, *, url: str | None) -> str:
    """Return the script that `headroom manifests slurm` prints."""
    if not (url := url or settings.PUBLIC_URL):
        raise click.UsageError("Give Headroom's address as slurmctld reaches it: --url, or HEADROOM_PUBLIC_URL.")
    address = site_url(url, setting="--url")
    if not re.fullmatch(r"[\w.~:/\[\]-]+", address, re.ASCII):
        raise click.BadParameter("Give only a scheme, a host, a port and a path.", param_hint="--url")
    script = files(__package__).joinpath("job_submit.lua").read_text(encoding="utf-8")
    target = absolute_url(reverse("api:slurm-job-submit"), address=address)
    return script.replace("@URL@", target).replace("@SECRET@", hook_secret())


def review(fields: Mapping[str, str], now: datetime) -> list[str]:
    """Return `allow` or `refuse`, and then the lines for the user's terminal."""
    named = [each for each in clusters().values() if each.config.get("ClusterName") == fields.get("cluster")]
    if not named:
        return [ALLOW]
    note_hook(named[0])
    try:
        request = BatchRequest.read(options_of(fields))
    except Invalid as error:
        return [ALLOW, f"This job was not checked. {error.detail}"]
    forecaster = Forecaster(named[0], fields.get("user", ""), PolicyJudge(now, enforced=True))
    forecast = forecaster.forecast(request, idle=True)
    warnings = [f"Warning: {_in_words(warning)}" for warning in forecast.own_warnings[:MAX_LINES]]
    if not forecast.own_reasons:
        return [ALLOW, *warnings]
    lines = [REFUSE, *map(_in_words, forecast.own_reasons[:MAX_LINES]), *warnings]
    suggestions = suggest(forecaster, request, forecast)
    return lines + [f"This would pass: {write(suggestion.options)}" for suggestion in suggestions]


def _in_words(finding: SlurmFinding) -> str:
    return f"{finding.message} (Policy {finding.policy})"


class JobSubmitView(APIView):
    authentication_classes = ()
    permission_classes = ()

    @extend_schema(
        operation_id="review_slurm_job",
        request={"application/x-www-form-urlencoded": OpenApiTypes.OBJECT},
        responses={(200, "text/plain"): OpenApiTypes.STR},
    )
    def post(self, request: Request) -> HttpResponse:
        """Answer Slurm's `job_submit.lua`. It takes no token, only the secret that `headroom manifests` prints."""
        if not constant_time_compare(request.headers.get("X-Headroom-Secret", ""), hook_secret()):
            raise PermissionDenied("This is not the hook's secret. `headroom manifests slurm` prints it.")
        fields = dict(parse_qsl(request._request.body.decode(errors="replace")))
        lines = review(fields, timezone.now())
        return HttpResponse("".join(f"{printable(line)}\n" for line in lines), "text/plain; charset=utf-8")
