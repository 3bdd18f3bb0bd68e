"""The list of policies."""

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse

from policies.editor.frame import page
from policies.editor.wording import Wording
from policies.models import Policy

PER_PAGE = 25


def overview(request: HttpRequest) -> HttpResponse:
    query = request.GET.get("q", "").strip()
    shown = Paginator(Policy.objects.filter(name__icontains=query), PER_PAGE).get_page(request.GET.get("page"))
    entries = [{"policy": policy, "wording": Wording.of(policy.document)} for policy in shown]
    return page(request, "overview", "Policies", page=shown, entries=entries, query=query)
