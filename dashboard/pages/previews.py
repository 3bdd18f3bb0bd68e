"""What a policy or a preset would do, for the panel that the admin loads beside it."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from headroom.accounts.access import Need
from headroom.accounts.guards import requires
from policies.editor.draft import read_draft
from policies.editor.wording import Wording
from policies.models import Policy
from policies.presets import PRESETS


@requires(Need.OPERATE)
def policy_preview(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    draft = read_draft(request.POST, None if pk is None else get_object_or_404(Policy, pk=pk))
    wording = Wording.of(draft.document) if draft.document else None
    return render(request, "previews/panel.html", {"draft": draft, "wording": wording})


@requires(Need.OPERATE)
def preset_preview(request: HttpRequest, key: str) -> HttpResponse:
    if key not in PRESETS:
        raise Http404
    return render(request, "previews/panel.html", {})
