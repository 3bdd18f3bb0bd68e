import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Counter",
            fields=[
                ("name", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("value", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=253, unique=True)),
                (
                    "state",
                    models.CharField(
                        choices=[("open", "Open"), ("draining", "Draining")], default="open", max_length=16
                    ),
                ),
                ("declared", models.JSONField(blank=True, default=dict, help_text="Capacity that an operator gave.")),
                (
                    "discovered",
                    models.JSONField(blank=True, default=dict, help_text="Capacity that the sources report."),
                ),
                ("reserved", models.JSONField(blank=True, default=dict)),
                ("overcommit", models.JSONField(blank=True, default=dict)),
                ("overhead", models.JSONField(blank=True, default=dict)),
                ("labels", models.JSONField(blank=True, default=dict)),
                ("sources", models.JSONField(blank=True, default=list)),
                (
                    "cards",
                    models.JSONField(
                        blank=True, default=list, help_text="By slot: each card's index, uuid and presence."
                    ),
                ),
                ("revision", models.BigIntegerField(db_index=True, default=0, editable=False)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Forecast",
            fields=[
                (
                    "node",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="nodes.node",
                    ),
                ),
                ("histograms", models.JSONField(default=dict, help_text="What the node's peak is predicted from.")),
            ],
        ),
        migrations.CreateModel(
            name="Probe",
            fields=[
                (
                    "node",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="probe",
                        serialize=False,
                        to="nodes.node",
                    ),
                ),
                (
                    "due",
                    models.FloatField(
                        default=0, help_text="Until this Unix time, a worker that has claimed the node has it."
                    ),
                ),
                (
                    "counters",
                    models.JSONField(default=dict, help_text="By source: the CPU counters that it last gave."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Reading",
            fields=[
                (
                    "node",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="reading",
                        serialize=False,
                        to="nodes.node",
                    ),
                ),
                ("revision", models.BigIntegerField(db_index=True, default=0)),
                ("at", models.DateTimeField(null=True)),
                ("used", models.JSONField(default=dict)),
                (
                    "cards",
                    models.JSONField(
                        default=dict, help_text="By slot: `at` in Unix seconds, `util`, and `memory` in bytes."
                    ),
                ),
                ("jobs", models.JSONField(default=dict, help_text="By job id: its use.")),
                ("peak", models.JSONField(default=dict)),
                ("job_peaks", models.JSONField(default=dict)),
                (
                    "allocated",
                    models.JSONField(default=dict, help_text="What a mirrored node's own system has booked."),
                ),
                ("ready", models.BooleanField(default=True)),
                ("error", models.TextField(blank=True, help_text="Which source's last collection failed, and why.")),
                (
                    "reported",
                    models.JSONField(
                        default=dict, help_text="The latest `used` of a sample, before the cards are added."
                    ),
                ),
                ("reported_at", models.FloatField(default=0)),
                (
                    "described_at",
                    models.FloatField(
                        default=0, help_text="The time of the latest sample that gave capacity or cards."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="HistoryRow",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("series", models.BigIntegerField(help_text="A node's id, or 0 for the fleet.")),
                ("step", models.IntegerField(help_text="The seconds that it spans; 0 for a sample.")),
                ("at", models.FloatField(help_text="Its start, in Unix seconds.")),
                ("figures", models.JSONField()),
                (
                    "pending",
                    models.BooleanField(default=False, help_text="A sample that the rollups do not include yet."),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["step", "at"], name="history_by_age"),
                    models.Index(
                        condition=models.Q(("pending", True)), fields=["series", "at"], name="history_pending"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("series", "step", "at"), name="one_history_row_per_time")
                ],
            },
        ),
    ]
