"""Serves dry runs, submissions, batches and jobs."""

from datetime import datetime

from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import GenericViewSet

from headroom.accounts.access import AccessLevel, Caller
from headroom.api.job_serializers import (
    AnswerSerializer,
    FinishSerializer,
    HeartbeatSerializer,
    JobRequestSerializer,
    JobSerializer,
    SbatchRequestSerializer,
)
from headroom.common.headers import SUBMITTED_AT
from headroom.core.errors import Forbidden, Invalid
from headroom.core.rest.errors import MAX_ERRORS
from headroom.core.rest.paging import KeysetPagination
from headroom.core.rest.serializers import BoundedListField, StrictSerializer
from integrations.registry import check_script
from jobs import admission, held_back, lifecycle
from jobs.answers import JobStatus
from jobs.batches import MAX_JOBS, BatchRefused, submit_batch
from jobs.listing import FAILED_STATE, newest
from jobs.lookups import find_job
from jobs.metering.job_use import record_job_use
from jobs.models import Job
from jobs.polling import current_status, job_statuses
from jobs.serializers import ExtensionSerializer

# A serializer copies its fields each time it is made, which costs more than deciding on a job. These keep no state.
JOB_REQUEST = JobRequestSerializer()
ANSWER = AnswerSerializer()
JOB = JobSerializer()
HEARTBEAT = HeartbeatSerializer()
FINISH = FinishSerializer()

HTTP_STATUS = {
    admission.SubmissionOutcome.ACCEPTED: 201,
    admission.SubmissionOutcome.REPEATED: 200,
    admission.SubmissionOutcome.WOULD_WAIT: 409,
    admission.SubmissionOutcome.REFUSED: 422,
}
IDEMPOTENCY_KEY = "Idempotency-Key"
SAME_JOB = OpenApiParameter(
    SUBMITTED_AT, location="header", description="The job's `submitted_at`. Any other job with this id is a 404."
)


class CheckView(APIView):
    to_write = AccessLevel.PUBLIC

    @extend_schema(operation_id="check", request=JobRequestSerializer, responses=AnswerSerializer)
    def post(self, request: Request) -> Response:
        """Say whether a job would start now, wait or be refused, and why. It changes nothing."""
        if isinstance(request.data, dict) and request.data.get("sbatch") is not None:
            given = {key: value for key, value in request.data.items() if value is not None}
            asked = SbatchRequestSerializer().run_validation(given)
            reply = check_script(
                text=asked["sbatch"], caller=Caller.of(request), user=asked["user"], now=timezone.now()
            )
            return Response(ANSWER.to_representation(reply))
        spec = JOB_REQUEST.run_validation(request.data)
        user = admission.owner_name(Caller.of(request), spec)
        return Response(ANSWER.to_representation(admission.check(user=user, spec=spec, now=timezone.now())))


class JobsQuerySerializer(serializers.Serializer):
    state = serializers.MultipleChoiceField(
        choices=[*Job.State.choices, (FAILED_STATE, "Finished, with an exit status other than 0"), ("", "Any")],
        required=False,
    )
    user = serializers.CharField(required=False, allow_blank=True)
    node = serializers.CharField(required=False, allow_blank=True)
    origin = serializers.CharField(
        required=False, allow_blank=True, help_text="A job's `origin`, its part before the colon, or `headroom`."
    )


class JobViewSet(GenericViewSet):
    queryset = Job.objects.select_related("user", "use").defer("use__histograms")
    serializer_class = JobSerializer
    lookup_value_regex = "[0-9]{1,18}"
    ordering = "-id"
    to_write = AccessLevel.SUBMIT

    @extend_schema(parameters=[JobsQuerySerializer])
    def list(self, request: Request) -> Response:
        """List the jobs, newest first."""
        query = JobsQuerySerializer().run_validation(request.query_params)
        pages = KeysetPagination()
        # Only the jobs of the requested page are selected, and one more to show that there is a next page.
        selected = newest(
            states=[state for state in query.get("state", ()) if state],
            user=query.get("user", ""),
            node=query.get("node", ""),
            origin=query.get("origin", ""),
            before=pages.position(request, self.get_queryset(), "id"),
            count=pages.get_page_size(request) + 1,
        )
        jobs = self.paginate_queryset(self.get_queryset() & selected) or []
        statuses = job_statuses(jobs, timezone.now())
        return self.get_paginated_response([JOB.to_representation(status) for status in statuses])

    def retrieve(self, request: Request, pk: str) -> Response:
        """Return a job. A waiting one has its reasons, position and estimated start as of now.

        The estimate is null if it depends on a job without a duration, or if over 32 unprotected jobs are ahead.
        """
        return _reply(current_status(self._job(pk), timezone.now()))

    @extend_schema(
        request=JobRequestSerializer,
        parameters=[
            OpenApiParameter(IDEMPOTENCY_KEY, location="header", description="Makes a retry give the same job.")
        ],
        responses={
            200: OpenApiResponse(JobSerializer, "A repeat of an accepted submission."),
            201: OpenApiResponse(JobSerializer, "Running or queued."),
            409: OpenApiResponse(
                {"anyOf": [{"$ref": f"#/components/schemas/{name}"} for name in ("Job", "Errors")]},
                "The refused job, which would have had to wait; or an error, for a key reused with another body.",
            ),
            422: OpenApiResponse(JobSerializer, "Refused."),
        },
    )
    def create(self, request: Request) -> Response:
        """Submit a job.

        The same user, `Idempotency-Key` and body give the accepted job again, with 200. Another body is a 409, and a
        refused job does not use up its key.
        """
        spec = JOB_REQUEST.run_validation(request.data)
        key = idempotency_key(request)
        user = admission.owner(Caller.of(request), spec)
        submission = admission.submit(user=user, spec=spec, key=key, now=timezone.now())
        return _reply(submission.status, HTTP_STATUS[submission.outcome])

    @extend_schema(request=FinishSerializer, parameters=[SAME_JOB])
    @action(["post"], detail=True)
    def finish(self, request: Request, pk: str) -> Response:
        """End a job as done, and free what it holds."""
        job = self._managed(pk)
        report = FINISH.run_validation(request.data)
        return _reply(lifecycle.finish(job=job, by=Caller.of(request).name, now=timezone.now(), **report))

    @extend_schema(request=None, parameters=[SAME_JOB])
    @action(["post"], detail=True)
    def cancel(self, request: Request, pk: str) -> Response:
        """End a running or waiting job."""
        return _reply(lifecycle.cancel(job=self._managed(pk), by=Caller.of(request).name, now=timezone.now()))

    @extend_schema(request=HeartbeatSerializer, parameters=[SAME_JOB])
    @action(["post"], detail=True)
    def heartbeat(self, request: Request, pk: str) -> Response:
        """Renew a job's lease, and take its measured use. Read the reply's `state`, since the job may have ended.

        Time when no web server was up does not count against a lease. On a busy site a lease may last up to 15 s
        longer, and a waiting job's reasons, position and estimate here may be 30 s old.

        `held_back_by` says that the command waits for other jobs' processes, and a heartbeat without it ends the wait.
        A job can be held back once, before any CPU use is reported for it, and expires after ten minutes of it.
        """
        job = self._managed(pk)
        now = timezone.now()
        report = HEARTBEAT.run_validation(request.data)
        if used := report.get("used"):
            record_job_use(job=job, used=used, now=now)
        job = held_back.report(job=job, by=report.get("held_back_by"), now=now)
        return _reply(lifecycle.heartbeat(job=job, now=now))

    @extend_schema(
        request=ExtensionSerializer,
        parameters=[SAME_JOB],
        responses={
            200: JobSerializer,
            409: OpenApiResponse(description="It would delay a job that holds the node, or it has ended."),
            422: OpenApiResponse(description="It is past a policy's max_duration, or shorter than the job has run."),
        },
    )
    @action(["post"], detail=True)
    def extend(self, request: Request, pk: str) -> Response:
        """Set a job's whole duration.

        It is a 422 past `max_duration`, and a 409 if it would delay a protected job or reach a booking or maintenance.
        """
        job = self._managed(pk)
        duration = ExtensionSerializer().run_validation(request.data)["duration"]
        return _reply(lifecycle.extend(job=job, duration=duration, by=Caller.of(request).name, now=timezone.now()))

    def _job(self, pk: str) -> Job:
        if (job := find_job(int(pk))) is None:
            raise NotFound(f"There is no job {pk}.")
        return job

    def _managed(self, pk: str) -> Job:
        job = self._job(pk)
        if SUBMITTED_AT in self.request.headers and submitted_at(self.request) != job.submitted_at:
            raise NotFound(f"Job {pk} was submitted at another time.")
        job.require_own()
        if not Caller.of(self.request).may_manage(job.user_id):
            raise Forbidden("Only its owner or an operator may change a job.")
        return job


def idempotency_key(request: Request) -> str:
    key = request.headers.get(IDEMPOTENCY_KEY, "")
    if len(key) > 255 or not key.isprintable():
        raise Invalid("A key is at most 255 printable characters.", attr=IDEMPOTENCY_KEY)
    return key


def submitted_at(request: Request) -> datetime:
    try:
        return datetime.fromisoformat(request.headers[SUBMITTED_AT])
    except ValueError:
        raise Invalid("Give the job's `submitted_at`, as its reply has it.", attr=SUBMITTED_AT) from None


def _reply(status: JobStatus, http_status: int = 200) -> Response:
    return Response(JOB.to_representation(status), http_status)


class JobBatchSerializer(StrictSerializer):
    jobs = BoundedListField(child=JobRequestSerializer(), min_length=1, max_length=MAX_JOBS)
    all_or_nothing = serializers.BooleanField(default=False, help_text="Start and queue nothing unless all can start.")


class BatchJobsSerializer(serializers.Serializer):
    jobs = JobSerializer(many=True, help_text="In the order given.")


class JobBatchView(APIView):
    to_write = AccessLevel.SUBMIT

    @extend_schema(
        operation_id="job_batches_create",
        request=JobBatchSerializer,
        parameters=[
            OpenApiParameter(IDEMPOTENCY_KEY, location="header", description="Makes a retry give the same jobs.")
        ],
        responses={
            200: OpenApiResponse(BatchJobsSerializer, "A repeat of an accepted batch."),
            201: OpenApiResponse(BatchJobsSerializer, "Each job is running, queued or refused."),
            409: OpenApiResponse(description="With all_or_nothing, not all can start. Or the key had another body."),
        },
    )
    def post(self, request: Request) -> Response:
        """Place jobs together: the most jobs, then the most resources. The rest fare as each would alone."""
        body = JobBatchSerializer().run_validation(request.data)
        try:
            statuses, repeated = submit_batch(
                caller=Caller.of(request),
                specs=body["jobs"],
                all_or_nothing=body["all_or_nothing"],
                key=idempotency_key(request),
                clock=timezone.now,
            )
        except BatchRefused as refusal:
            errors = [
                {"code": reason["code"], "detail": f"{refusal.detail} {reason['message']}", "attr": f"jobs.{index}"}
                for index, reasons in refusal.reasons.items()
                for reason in reasons
            ]
            return Response({"errors": errors[:MAX_ERRORS]}, refusal.status)
        jobs = [JOB.to_representation(status) for status in statuses]
        return Response({"jobs": jobs}, 200 if repeated else 201)
