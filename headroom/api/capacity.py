"""Serves the Usage page's figures on capacity."""

from datetime import date, timedelta

from django.conf import settings
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headroom.core.rest.serializers import PeriodSerializer
from jobs.capacity.days import day_of
from jobs.capacity.summary import capacity_summary


class CapacityFiguresSerializer(serializers.Serializer):
    """Amounts are cards, cores or GiB, and hours are hours of one of those."""

    first = serializers.DateField()
    last = serializers.DateField()
    capacity_hours = serializers.FloatField(help_text="What was allocatable.")
    booked_hours = serializers.FloatField()
    lent_hours = serializers.FloatField(help_text="The CPU or RAM of lent jobs, which is not among the booked hours.")
    measured_hours = serializers.FloatField(help_text="The capacity whose use was measured.")
    used_hours = serializers.FloatField(allow_null=True)
    share_booked = serializers.FloatField(allow_null=True, help_text="Of `capacity_hours`.")
    share_used = serializers.FloatField(allow_null=True, help_text="Of `measured_hours`.")
    started_jobs = serializers.IntegerField()
    wait_median = serializers.FloatField(allow_null=True, help_text="Seconds, over the jobs that started, within 5%.")
    wait_p95 = serializers.FloatField(allow_null=True)
    waiting_hours = serializers.FloatField(help_text="What waiting jobs asked for, times the hours that they waited.")
    mean_waiting = serializers.FloatField(help_text="What waiting jobs asked for, on average.")
    refused_jobs = serializers.IntegerField()
    refused_amount = serializers.FloatField()
    given_up_jobs = serializers.IntegerField(help_text="Those that were cancelled or expired while they waited.")
    given_up_amount = serializers.FloatField()


class CapacityRowSerializer(serializers.Serializer):
    resource = serializers.CharField()
    model = serializers.CharField(help_text="A model of card, or empty for the resource as a whole.")
    waiting_now = serializers.IntegerField(help_text="The jobs that wait now, if the period includes today.")
    total = CapacityFiguresSerializer()
    steps = CapacityFiguresSerializer(many=True)


class CapacitySerializer(serializers.Serializer):
    first = serializers.DateField(help_text="It is no earlier than the first job or record.")
    last = serializers.DateField()
    time_zone = serializers.CharField()
    step_days = serializers.IntegerField()
    assumed_until = serializers.DateField(allow_null=True, help_text="Up to then, today's nodes stand in for a record.")
    complete = serializers.BooleanField(help_text="False while many ended jobs have yet to be counted.")
    rows = CapacityRowSerializer(many=True)


class CapacityView(APIView):
    @extend_schema(operation_id="capacity_retrieve", parameters=[PeriodSerializer], responses=CapacitySerializer)
    def get(self, request: Request) -> Response:
        """Return capacity, bookings, use, waits and unmet demand, for each of the site's days that the period touches.

        Without `from`, it covers all time.
        """
        query = PeriodSerializer().run_validation(request.query_params)
        now = timezone.now()
        start, end = (min(query.get(edge, now), now).timestamp() for edge in ("start", "end"))
        first = day_of(max(0, start)) if "start" in query else date.min
        if query.get("start", now) > now:
            first += timedelta(days=1)
        summary = capacity_summary(first=first, last=day_of(max(0, end - 0.001)), now=now)
        return Response(CapacitySerializer(vars(summary) | {"time_zone": str(settings.SITE_TIME_ZONE)}).data)
