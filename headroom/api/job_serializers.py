"""Describes jobs and dry runs as the API takes and gives them."""

from collections.abc import Mapping
from typing import Any, NoReturn

from drf_spectacular.utils import extend_schema_serializer
from rest_framework import serializers

from headroom.accounts.installation import installation_id
from headroom.common.units import RAM, bare
from headroom.core.rest.serializers import AttributeSerializer, BoundedListField, SecondsField, StrictSerializer
from jobs import held_back
from jobs.answers import JobStatus
from jobs.mirrored.reports import WAITS_IN_ORIGIN
from jobs.models import Job
from jobs.scheduler.records import Verdict
from jobs.serializers import JobSpecSerializer
from nodes.fields import AmountsField, GpuMemoryField, label_selector, measurement
from policies.rules.messages import MESSAGES
from policies.rules.scope import TIERS
from policies.rules.suggest import KINDS


class ReadySerializer(serializers.Serializer):
    def to_representation(self, instance: Any) -> Any:
        """Return a dict that already has the reply's form. The fields only describe it."""
        return instance


class ReasonSerializer(ReadySerializer):
    code = serializers.ChoiceField([str(code) for code in MESSAGES] + [WAITS_IN_ORIGIN])
    message = serializers.CharField()
    policy = serializers.CharField(allow_null=True)
    resource = serializers.CharField(allow_null=True)
    requested = serializers.FloatField(allow_null=True)
    limit = serializers.FloatField(allow_null=True)
    nodes = serializers.IntegerField(help_text="On how many nodes.")
    lasting = serializers.BooleanField(help_text="It would hold on an idle, open fleet too.")


class SuggestionSerializer(ReadySerializer):
    kind = serializers.ChoiceField(KINDS)
    resources = AmountsField()
    duration = serializers.IntegerField(required=False, help_text="Present when the duration has to be cut too.")
    sbatch = serializers.CharField(required=False, help_text="The flags that ask Slurm for it.")
    start_at = serializers.DateTimeField(required=False, help_text="Present when another time would do.")


class SlurmPlaceSerializer(ReadySerializer):
    cluster = serializers.CharField()
    partition = serializers.CharField(allow_blank=True)
    account = serializers.CharField(allow_blank=True)
    qos = serializers.CharField(allow_blank=True)
    node_count = serializers.IntegerField()
    nodes = serializers.ListField(child=serializers.CharField(), help_text="Empty unless it fits.")


class SbatchRequestSerializer(StrictSerializer):
    sbatch = serializers.CharField(
        max_length=2**20, allow_blank=True, trim_whitespace=False, help_text="Flags of sbatch, or a whole job script."
    )
    user = serializers.RegexField(
        r"^[\w.@+-]*\Z", max_length=150, default="", allow_blank=True, help_text="Operators only: as this user."
    )


class AnswerSerializer(serializers.Serializer):
    verdict = serializers.ChoiceField([verdict.value for verdict in Verdict])
    resources = AmountsField()
    duration = serializers.IntegerField(allow_null=True)
    node = serializers.CharField(allow_null=True)
    fitting_nodes = serializers.IntegerField()
    estimated_start = serializers.DateTimeField(allow_null=True)
    reasons = ReasonSerializer(many=True)
    warnings = ReasonSerializer(many=True)
    suggestions = SuggestionSerializer(many=True)
    slurm = SlurmPlaceSerializer(required=False, help_text="Present for a check of `sbatch`.")


class EventSerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    kind = serializers.CharField()
    text = serializers.CharField()


class BlankAsNullField(serializers.CharField):
    def to_representation(self, value: str) -> Any:
        return value or None


class JobSerializer(AttributeSerializer):
    """A job is reported with its present state, and with its place in the queue while it waits."""

    id = serializers.IntegerField(source="job.id")
    user = serializers.CharField(source="job.user.username")
    name = serializers.CharField(source="job.name", allow_blank=True)
    state = serializers.ChoiceField(Job.State.values, source="job.state")
    app = serializers.CharField(source="job.app", allow_blank=True)
    tier = serializers.ChoiceField(TIERS, source="job.tier")
    labels = label_selector(source="job.labels")
    node = BlankAsNullField(source="job.node_name", read_only=True, allow_null=True)
    nodes = serializers.ListField(
        source="job.node_names", child=serializers.CharField(), help_text="All its nodes. `node` is the first."
    )
    origin = BlankAsNullField(
        source="job.origin",
        read_only=True,
        allow_null=True,
        help_text="The other system that runs it. Such a job is read-only.",
    )
    origin_id = BlankAsNullField(
        source="job.origin_id", read_only=True, allow_null=True, help_text="That system's id for it."
    )
    origin_details = serializers.SerializerMethodField(help_text="What else that system says, such as a partition.")
    array_tasks = serializers.SerializerMethodField(help_text="It stands for this many waiting tasks of an array.")
    resources = AmountsField(source="job.resources")
    gpu_memory = GpuMemoryField(source="job.gpu_memory", allow_null=True)
    gpu_model = serializers.ListField(child=serializers.CharField(), source="job.gpu_model")
    cards = serializers.SerializerMethodField()
    card_uuids = serializers.SerializerMethodField()
    card_slots = serializers.SerializerMethodField(help_text="Numbers that stay with the cards when indexes change.")
    held_back_by = serializers.SerializerMethodField(
        help_text="While its command waits for other processes to leave its cards: their jobs, as far as known."
    )
    exit_status = serializers.IntegerField(source="job.exit_status", allow_null=True)
    installation = serializers.SerializerMethodField(help_text="The id of this database, which its backups share.")
    duration = serializers.IntegerField(source="job.duration", allow_null=True)
    start_at = serializers.DateTimeField(source="job.start_at", allow_null=True, help_text="If it was booked ahead.")
    lease = serializers.IntegerField(source="job.lease", allow_null=True)
    reasons = ReasonSerializer(many=True)
    warnings = ReasonSerializer(many=True, source="job.warnings")
    suggestions = SuggestionSerializer(many=True)
    position = serializers.IntegerField(allow_null=True, help_text="From 1, among all waiting jobs.")
    estimated_start = serializers.DateTimeField(allow_null=True)
    holds = serializers.CharField(allow_null=True, help_text="The node that is kept for this waiting job.")
    submitted_at = serializers.DateTimeField(source="job.submitted_at")
    started_at = serializers.DateTimeField(source="job.started_at", allow_null=True)
    ended_at = serializers.DateTimeField(source="job.ended_at", allow_null=True)
    expires_at = serializers.DateTimeField(source="job.expires_at", allow_null=True)
    idle_since = serializers.DateTimeField(source="job.use.idle_since", allow_null=True)
    evictable_at = serializers.DateTimeField(
        source="job.idle_deadline", allow_null=True, help_text="From then on, `max_idle` evicts it for a waiting job."
    )
    used = AmountsField(source="job.use.used", allow_null=True)
    peak = AmountsField(source="job.use.peak", allow_null=True)
    peak_gpu_memory = serializers.SerializerMethodField(help_text="The most GiB that it had on any one card.")
    events = EventSerializer(many=True, source="job.events")

    def get_origin_details(self, status: JobStatus) -> dict[str, str]:
        return (status.job.reported or {}).get("details", {})

    def get_array_tasks(self, status: JobStatus) -> int | None:
        return (status.job.reported or {}).get("tasks")

    def get_peak_gpu_memory(self, status: JobStatus) -> float | None:
        use = getattr(status.job, "use", None)
        return None if use is None or use.peak_gpu_memory is None else bare(RAM, use.peak_gpu_memory)

    def get_cards(self, status: JobStatus) -> list[int]:
        return [card.index for card in status.cards]

    def get_card_uuids(self, status: JobStatus) -> list[str | None]:
        return [card.uuid for card in status.cards]

    def get_card_slots(self, status: JobStatus) -> list[int]:
        return [card.slot for card in status.cards]

    def get_held_back_by(self, status: JobStatus) -> list[int] | None:
        return held_back.holders(status.job)

    def get_installation(self, status: JobStatus) -> str:
        return installation_id()


@extend_schema_serializer(component_name="Order")
class JobRequestSerializer(JobSpecSerializer):
    """A field that is null counts as left out, and the fields that only a reply has are ignored."""

    sbatch = serializers.CharField(
        required=False, help_text="For `check/` alone: Slurm's flags or a job script. Only `user` goes with it."
    )

    def validate_sbatch(self, text: str) -> NoReturn:
        raise serializers.ValidationError("Only check/ takes this. Submit the job to Slurm with sbatch itself.")

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            read_only = JobSerializer._declared_fields.keys() - self.fields.keys()
            given = (key for key in data if key not in read_only and (data[key] is not None or key not in self.fields))
            data = {key: data[key] for key in given}
        return super().to_internal_value(data)


class FinishSerializer(StrictSerializer):
    exit_status = serializers.IntegerField(
        min_value=0,
        max_value=255,
        required=False,
        allow_null=True,
        help_text="The command's, as a shell gives it. Send it once all its processes have gone.",
    )
    ended_ago = SecondsField(
        required=False,
        min_value=0,
        help_text="For a report that an outage delayed. It counts as far back as the job's last heartbeat.",
    )


class HeartbeatSerializer(StrictSerializer):
    used = AmountsField(read=measurement, required=False, allow_null=True)
    held_back_by = BoundedListField(
        child=serializers.IntegerField(min_value=1, max_value=10**18),
        max_length=1000,
        required=False,
        allow_null=True,
        help_text="While the command cannot start: the jobs whose processes are still on its cards, as far as known.",
    )
