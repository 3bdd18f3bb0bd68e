import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import jobs.models.job


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("nodes", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Allocation",
            fields=[
                (
                    "node",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="allocation",
                        serialize=False,
                        to="nodes.node",
                    ),
                ),
                ("amounts", models.JSONField(default=dict, help_text="Taken from the node's allocatable amounts.")),
                ("lent", models.JSONField(default=dict, help_text="By tier: CPU and RAM taken from its pool.")),
                ("cards", models.JSONField(default=dict, help_text="By slot: thousandths taken.")),
                (
                    "released",
                    models.JSONField(default=dict, help_text="By slot: when a job last left it, in Unix seconds."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(blank=True, max_length=200)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("finished", "Finished"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                            ("evicted", "Evicted"),
                            ("refused", "Refused"),
                        ],
                        max_length=16,
                    ),
                ),
                ("revision", models.BigIntegerField(db_index=True, editable=False)),
                ("app", models.CharField(blank=True, max_length=200)),
                (
                    "tier",
                    models.CharField(
                        choices=[("prod", "prod"), ("mid", "mid"), ("batch", "batch")], default="prod", max_length=8
                    ),
                ),
                ("stated", models.JSONField(default=dict, help_text="The amounts that the request named.")),
                ("sku", models.CharField(blank=True, max_length=100)),
                ("wanted_node", models.CharField(blank=True, max_length=253)),
                ("labels", models.JSONField(default=dict)),
                ("stated_duration", models.PositiveIntegerField(null=True)),
                ("lease", models.PositiveIntegerField(null=True)),
                (
                    "resources",
                    models.JSONField(default=dict, help_text="The stated amounts, with the omitted ones filled in."),
                ),
                ("duration", models.PositiveIntegerField(null=True)),
                ("node_name", models.CharField(blank=True, max_length=253)),
                ("slots", models.JSONField(default=list)),
                ("submitted_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                (
                    "impossible_since",
                    models.DateTimeField(help_text="Since when no node could ever take this waiting job.", null=True),
                ),
                (
                    "holding_since",
                    models.DateTimeField(help_text="Since when it has held a node with no start in sight.", null=True),
                ),
                ("reasons", models.JSONField(default=list, help_text="Why it was refused, as replies give it.")),
                ("suggestions", models.JSONField(default=list)),
                ("warnings", models.JSONField(default=list)),
                ("events", models.JSONField(default=list, help_text="Its history: `at`, `kind` and `text`.")),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                ("body_digest", models.CharField(blank=True, max_length=64)),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=jobs.models.job.unless_running,
                        related_name="jobs",
                        to="nodes.node",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Pressure",
            fields=[
                (
                    "node",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="pressure",
                        serialize=False,
                        to="nodes.node",
                    ),
                ),
                (
                    "runs",
                    models.JSONField(
                        default=dict, help_text="By resource and policy: its first and last sample, in Unix seconds."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UsageCursor",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("revision", models.BigIntegerField(default=-1)),
                ("job", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="JobUse",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="use",
                        serialize=False,
                        to="jobs.job",
                    ),
                ),
                ("at", models.DateTimeField(null=True)),
                ("used", models.JSONField(default=dict)),
                ("peak", models.JSONField(default=dict, help_text="The most that was ever measured.")),
                ("mean", models.JSONField(default=dict, help_text="The mean over the time that was measured.")),
                ("idle_since", models.DateTimeField(null=True)),
                (
                    "clocks",
                    models.JSONField(
                        default=dict, help_text="By resource: when it was last measured, and for how long in all."
                    ),
                ),
                (
                    "histograms",
                    models.JSONField(default=dict, help_text="What its peak is predicted from, while it runs."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UsageTotal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("by", models.CharField(choices=[("user", "User"), ("group", "Group")], max_length=8)),
                ("day", models.IntegerField(help_text="Days since 1970.")),
                ("name", models.CharField(max_length=150)),
                ("resource", models.CharField(max_length=63)),
                ("allocated_hours", models.FloatField(default=0)),
                (
                    "measured_hours",
                    models.FloatField(default=0, help_text="The allocated hours of the jobs that were measured."),
                ),
                ("used_hours", models.FloatField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("by", "day", "name", "resource"), name="one_total_per_day")
                ],
            },
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["state", "id"], name="job_by_state"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["user", "id"], name="job_by_user"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["user", "state", "id"], name="job_by_user_and_state"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["node_name", "id"], name="job_by_node"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["node", "ended_at"], name="job_by_node_and_end"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="job_by_end"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key__gt", "")),
                fields=("user", "idempotency_key"),
                name="one_job_per_key",
            ),
        ),
    ]
