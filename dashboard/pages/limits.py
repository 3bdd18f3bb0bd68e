"""Serves the Limits page: what the caller may ask for, on one node or on nodes that are alike."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from django import forms
from django.conf import settings
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from dashboard.figures.region import gpu_choices, is_allowed, region_figure, region_label
from dashboard.pages.fields import known_names, model_choices, text_field, tier_field
from dashboard.pages.page_cache import cached_for, same_user
from dashboard.pages.policies import PolicyView, for_other_people, origins_of, rules_behind
from dashboard.pages.submit.form import check_url
from headroom.accounts.access import AccessLevel, Caller, requires
from headroom.common.cards import MAX_MODEL, CardSelector
from headroom.common.units import CARD, GPU, AmountError
from headroom.core.web.base_path import absolute_url
from jobs.fleet_view import FleetView, viewing
from jobs.scheduler.reports.allowed_region import AllowedRegion
from jobs.scheduler.reports.class_limits import ClassLimits
from jobs.specs import JobSpec
from nodes.fields import job_amount
from nodes.records import NodeSpec
from policies.rules.limits import AmountRange, RatioRange, ratios
from policies.rules.node_classes import NodeClass
from policies.rules.policy import ENFORCE
from policies.rules.scope import PROD, Subject
from policies.rules.sentences import chain_sentences

GROUPS_PER_PAGE = 6
SNIPPET = '<iframe src="{}" title="Headroom" width="100%" height="480" style="border: 0"></iframe>'


class LimitsQuery(forms.Form):
    """A value that is wrong is named on the page, which is then shown without it."""

    node = text_field("Node", 253, hint="Any", choices="known-nodes")
    app = text_field("App", 200, hint="None", choices="known-apps")
    tier = tier_field()
    gpu = text_field("GPUs", 64)
    gpu_model = forms.CharField(label="GPU model", max_length=MAX_MODEL, required=False, widget=forms.Select)
    like = text_field("Like", 253)

    def clean_gpu(self) -> int | None:
        try:
            return job_amount(GPU, self.cleaned_data["gpu"]) if self.cleaned_data["gpu"] else None
        except AmountError as error:
            raise forms.ValidationError(str(error)) from None


@requires(AccessLevel.PUBLIC)
@cached_for(same_user)
def limits_page(request: HttpRequest) -> HttpResponse:
    caller = Caller.of(request)
    form = LimitsQuery(request.GET)
    form.is_valid()
    query = form.cleaned_data
    with viewing(timezone.now()) as fleet:
        subject = fleet.subject(caller.name, query.get("app", ""), query.get("tier") or PROD)
        private = caller.may(AccessLevel.VIEW)
        context: dict[str, Any] = {
            "form": form,
            "known": known_names(fleet, private=private),
            "subject": subject,
            "cards": fleet.card_models(),
            "lends": fleet.lends,
        }
        model = query.get("gpu_model", "")
        form.fields["gpu_model"].widget.choices = model_choices(context["cards"], model)
        groups = fleet.similar_size_classes(subject)
        if model and not (groups := _with_model(groups, model)):
            form.add_error("gpu_model", f"No card's model contains “{model}”.")
            groups = fleet.similar_size_classes(subject)
            model = ""
        if query.get("node") and not fleet.node_named(query["node"]):
            form.add_error("node", "There is no node of that name.")
        if groups:
            node = fleet.node_named(query.get("node") or query.get("like", ""))
            if node and not any(node.id in group.ids for group in groups):
                if query.get("node"):
                    form.add_error("node", "That node has no card of this model.")
                node = None
            index = next(index for index, group in enumerate(groups) if node is None or node.id in group.ids)
            page = Paginator(groups, GROUPS_PER_PAGE).get_page(request.GET.get("page", index // GROUPS_PER_PAGE + 1))
            shown = NodeClass((node,)) if node and query.get("node") else groups[index]
            context |= {
                "page": page,
                "groups": [(fleet.class_limits(subject, group), group is groups[index]) for group in page],
                "siblings": groups[index].count - shown.count,
            }
            context |= _details(fleet, subject, shown, query.get("gpu"), private=private)
            spec = _spec_for(subject, context["group"], node, fleet.node_count)
            spec = replace(spec, gpu_model=(model,)) if model and context["gpu"] else spec
    if groups:
        context |= _figure_and_links(context["region"], context["gpu"], spec)
        context["read_from"] = origins_of(context["policies"] + context["other_policies"]) if private else {}
    if settings.PUBLIC_READ and settings.FRAME_ORIGINS and caller.may(AccessLevel.OPERATE):
        context["snippet"] = SNIPPET.format(absolute_url(reverse("embed"), request))
        context["frame_origins"] = settings.FRAME_ORIGINS
    return render(request, "limits/limits.html", context)


def _with_model(groups: Sequence[NodeClass], model: str) -> tuple[NodeClass, ...]:
    selector = CardSelector(models=(model,))
    return tuple(group for group in groups if any(map(selector.takes, group.example.card_types.values())))


def _spec_for(subject: Subject, group: ClassLimits, node: NodeSpec | None, node_count: int) -> JobSpec:
    """Return a job for the nodes on the page: by a label that only they have, or else for one of them."""
    spec = JobSpec(app=subject.app, tier=subject.tier)
    if node is None and group.count == node_count:
        return spec
    if group.own_labels and group.count > 1:
        return replace(spec, labels=dict(islice(group.own_labels.items(), 1)))
    return replace(spec, node=(node or group.example).name)


def _details(fleet: FleetView, subject: Subject, shown: NodeClass, gpu: int | None, *, private: bool) -> dict[str, Any]:
    group = fleet.class_limits(subject, shown)
    node = group.with_most_ram
    limits = fleet.node_limits(node, subject)
    policy = limits.policy
    choices = gpu_choices([limits.region])
    if gpu is None:
        gpu = CARD if CARD in choices else choices[min(1, len(choices) - 1)]
    binding = (*policy.rulesets, *limits.warn_policy.rulesets)
    own = {ruleset.written for ruleset in binding}
    others = (
        other
        for other in fleet.policies_in_force
        if other not in own and other.covers_node(node) and not for_other_people(other, subject)
    )
    exceptions = [
        ruleset
        for ruleset in fleet.policies_in_force
        if private and ruleset.relaxes and ruleset.mode == ENFORCE and not for_other_people(ruleset, subject)
    ]
    quotas = fleet.busiest_quotas(subject, shown) if private else []
    return {
        "group": group,
        "limits": [(name, limit, _why(limit)) for name, limit in group.ranges.items()],
        "ratios": [_ratio(ratio) for ratio in ratios(policy.region, group.ranges)],
        "clash": chain_sentences(limits.region.contradiction({}) or ()),
        "offered": policy.offers(subject.tier),
        "max_duration": policy.max_duration,
        "timing_policies": [ruleset.name for ruleset in policy.rulesets if ruleset.max_duration == policy.max_duration],
        "gpu": gpu,
        "gpu_choices": sorted({*choices, gpu}),
        "region": fleet.class_region(subject, shown, gpu, policy.max_duration),
        "uses": [(use, use.quota.sentence(), busiest) for use, busiest in quotas],
        "exceptions": [PolicyView.of(ruleset, node, private=private) for ruleset in exceptions],
        "policies": [PolicyView.of(ruleset, node, private=private) for ruleset in binding],
        "other_policies": [PolicyView.of(ruleset, node, private=private) for ruleset in islice(others, 20) if private],
        "more_policies": sum(1 for _ in others),
    }


def _figure_and_links(region: AllowedRegion, gpu: int, spec: JobSpec) -> dict[str, Any]:
    """Draw the region and link to requests in it. This takes time, so it is done without holding the fleet."""
    return {
        "figure": region_figure(region.allowed, gpu, now=region.now, skus=region.skus),
        "label": region_label(region.allowed, gpu),
        "allows": is_allowed(region.allowed, {GPU: gpu}),
        "label_now": region_label(region.now, gpu) if region.now else "",
        "sku_links": [(name, sku, check_url(replace(spec, sku=name))) for name, sku in region.skus.items()],
        "try_url": check_url(replace(spec, resources={GPU: gpu} if gpu else {})),
    }


def _ratio(ratio: RatioRange) -> tuple[RatioRange, str, str, list[tuple[str, str | None]]]:
    """Return a ratio with its two ends as they come out on the node, and the rules behind them."""
    least, most = (rule.figure if rule else "" for rule in (ratio.min, ratio.max))
    return ratio, least, most, rules_behind(tuple(filter(None, (ratio.min, ratio.max))))


def _why(limit: AmountRange) -> dict[str, list[tuple[str, str | None]]]:
    least = rules_behind(limit.min_why)
    most = rules_behind(limit.max_why)
    return {"Both": most} if least == most else {"Least": least, "Most": most}
