from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from headroom.accounts.access import Need
from headroom.accounts.guards import requires


@requires(Need.PUBLIC)
def fleet(request: HttpRequest) -> HttpResponse:
    return render(request, "fleet/fleet.html")
