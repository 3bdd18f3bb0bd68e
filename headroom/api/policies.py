"""Serves policies, their revisions, the presets, and what a draft would do."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import GenericViewSet

from headroom.accounts.access import Caller
from headroom.core.consequences import Consequence, ProposedChange
from headroom.core.rest.serializers import StrictSerializer
from jobs.preview import Preview
from policies import store
from policies.fields import OneOf
from policies.models import Policy
from policies.presets import PRESETS, proposed_preset, save_preset
from policies.rules.document import PolicyDocument
from policies.rules.policy import ENFORCE, MODES
from policies.rules.sentences import listing
from policies.serializers import FindingSerializer, PolicySerializer

MIRRORED = OpenApiResponse(description="It is read from a mirrored system, or `revision` is outdated.")


class RevisionSerializer(serializers.Serializer):
    revision = serializers.IntegerField()
    author = serializers.CharField(source="user", allow_blank=True)
    comment = serializers.CharField(allow_blank=True)
    created_at = serializers.DateTimeField(source="at")
    document = serializers.DictField(source="after")


class RestoreSerializer(StrictSerializer):
    revision = serializers.IntegerField(min_value=1, max_value=2**31 - 1)


class PolicyPreviewSerializer(serializers.Serializer):
    warnings = FindingSerializer(many=True)
    nodes = serializers.IntegerField(help_text="How many nodes it covers.")
    jobs_checked = serializers.IntegerField()
    newly_refused = serializers.IntegerField()
    newly_allowed = serializers.IntegerField()


class PolicyViewSet(GenericViewSet):
    queryset = Policy.objects.all()
    serializer_class = PolicySerializer
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    @property
    def ordering(self) -> str:
        return "-revision" if self.action == "revisions" else "name"

    def get_object(self) -> Policy:
        return Policy.named_or_404(self.kwargs["name"])

    def list(self, request: Request) -> Response:
        """List the policies by name."""
        return self.get_paginated_response(_replies(self.paginate_queryset(self.get_queryset()) or []))

    def retrieve(self, request: Request, name: str) -> Response:
        """Return a policy, with today's warnings. It can be sent back as it is."""
        return policy_reply(self.get_object())

    @extend_schema(responses={201: PolicySerializer})
    def create(self, request: Request) -> Response:
        """Add a policy."""
        document = PolicySerializer().run_validation(request.data)
        warnings = ProposedChange(saved=[Policy(name=document["name"], document=document)]).consequences()
        return policy_reply(store.add_policy(document=document, **self._authorship()), 201, warnings=warnings)

    @extend_schema(responses={200: PolicySerializer, 409: MIRRORED})
    def update(self, request: Request, name: str) -> Response:
        """Replace a policy. Running jobs are never ended by it."""
        policy = self.get_object()
        store.require_own(policy)
        data = {"name": name} | request.data if isinstance(request.data, dict) else request.data
        document = PolicySerializer().run_validation(data)
        warnings = store.proposed_change(policy=policy, document=document).consequences()
        return policy_reply(
            store.change_policy(policy=policy, document=document, **self._authorship()), warnings=warnings
        )

    @extend_schema(responses={200: PolicySerializer, 409: MIRRORED})
    def destroy(self, request: Request, name: str) -> Response:
        """Delete a policy. The reply is the policy as it was, and the change log can restore it."""
        policy = self.get_object()
        reply = policy_reply(policy, warnings=ProposedChange(deleted=[policy]).consequences())
        store.remove_policy(policy=policy)
        return reply

    @extend_schema(responses=RevisionSerializer(many=True))
    @action(detail=True)
    def revisions(self, request: Request, name: str) -> Response:
        """List every saved form of a policy, newest first."""
        page = self.paginate_queryset(self.get_object().revisions.all())
        return self.get_paginated_response(RevisionSerializer(page, many=True).data)

    @extend_schema(request=RestoreSerializer, responses={200: PolicySerializer, 409: MIRRORED})
    @action(["post"], detail=True)
    def restore(self, request: Request, name: str) -> Response:
        """Save an earlier revision anew."""
        policy = self.get_object()
        number = RestoreSerializer().run_validation(request.data)["revision"]
        warnings = store.proposed_restore(policy=policy, number=number).consequences()
        return policy_reply(store.restore_policy(policy=policy, number=number, **self._authorship()), warnings=warnings)

    def _authorship(self) -> dict[str, Any]:
        return {"author": Caller.of(self.request).name, "now": timezone.now()}


class PolicyPreviewView(APIView):
    @extend_schema(operation_id="policy_preview", request=PolicySerializer, responses=PolicyPreviewSerializer)
    def post(self, request: Request) -> Response:
        """Decide on recent jobs as things are, and as if this document replaced its namesake. It saves nothing."""
        document = PolicySerializer().run_validation(request.data)
        document["name"] = Policy.spelling(document["name"])
        store.require_relaxable(document, Policy.named(document["name"]))
        preview = Preview(documents=[document], now=timezone.now())
        replay = preview.replay()
        return Response(
            {
                "warnings": [asdict(finding) for finding in preview.warnings(document["name"])],
                "nodes": len(preview.node_names(document["name"])),
                "jobs_checked": replay.jobs_checked,
                "newly_refused": replay.newly_refused.count,
                "newly_allowed": replay.newly_allowed.count,
            }
        )


def policy_reply(policy: Policy, status: int = 200, *, warnings: Sequence[Consequence] = ()) -> Response:
    """Return a policy. The warnings about a change take the place of the policy's own of the same kind."""
    (reply,) = _replies([policy])
    codes = {warning.code for warning in warnings}
    reply["warnings"] = [*map(asdict, warnings), *(own for own in reply["warnings"] if own["code"] not in codes)]
    return Response(reply, status)


def _replies(policies: Sequence[Policy]) -> list[dict[str, Any]]:
    preview = Preview(documents=[policy.document for policy in policies], now=timezone.now())
    return [
        {"name": policy.name}
        | policy.document
        | {
            "revision": policy.revision,
            "origin": policy.origin or None,
            "updated_at": policy.updated_at,
            "sentences": [preview.drafts[policy.name].scope_sentence(), *preview.drafts[policy.name].sentences()],
            "warnings": [
                asdict(finding)
                for finding in preview.warnings(policy.name)
                if not (policy.origin and finding.code == "made_up_app")  # Its own system gives each job its app.
            ],
        }
        for policy in policies
    ]


class PresetSerializer(serializers.Serializer):
    name = serializers.CharField()
    title = serializers.CharField()
    summary = serializers.CharField()
    policies = serializers.ListField(child=serializers.DictField(), help_text="Documents that `POST policies/` takes.")
    warnings = FindingSerializer(many=True, required=False, help_text="What adding it has done, such as to bookings.")


class PresetsSerializer(serializers.Serializer):
    results = PresetSerializer(many=True)
    next = serializers.URLField(allow_null=True, help_text="Always null: they fit on one page.")


class PresetChoiceSerializer(StrictSerializer):
    mode = OneOf(MODES, default=ENFORCE)


class PresetListView(APIView):
    @extend_schema(operation_id="presets_list", responses=PresetsSerializer)
    def get(self, request: Request) -> Response:
        """List the presets, each with the documents that it would add now."""
        return Response({"results": [_preset_reply(name, _preset_documents(name)) for name in PRESETS], "next": None})


class PresetAddView(APIView):
    @extend_schema(operation_id="presets_add", request=PresetChoiceSerializer, responses={201: PresetSerializer})
    def post(self, request: Request, name: str) -> Response:
        """Add all of a preset's policies or none. It never replaces a policy of the same name."""
        if name not in PRESETS:
            raise NotFound(f"There is no such preset. Choose from {listing(PRESETS)}.")
        choice = PresetChoiceSerializer().run_validation(request.data)
        documents = [document | choice for document in _preset_documents(name)]
        warnings = proposed_preset(documents).consequences()
        save_preset(preset=PRESETS[name], documents=documents, author=Caller.of(request).name, now=timezone.now())
        return Response(_preset_reply(name, documents) | {"warnings": list(map(asdict, warnings))}, 201)


def _preset_documents(name: str) -> list[PolicyDocument]:
    return [store.stored_form(document) for document in PRESETS[name].documents()]


def _preset_reply(name: str, documents: list[PolicyDocument]) -> dict[str, Any]:
    return {"name": name, "title": PRESETS[name].title, "summary": PRESETS[name].summary, "policies": documents}
