import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Destination",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                (
                    "url",
                    models.TextField(help_text="An Apprise URL. It holds secrets, so it is never shown or logged."),
                ),
                ("service", models.CharField(max_length=100)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("due", models.FloatField(default=0, help_text="Nothing is sent before this Unix time.")),
                (
                    "failures",
                    models.PositiveIntegerField(default=0, help_text="How many deliveries in a row have failed."),
                ),
                ("sent_at", models.DateTimeField(null=True)),
                ("failed_at", models.DateTimeField(null=True)),
                ("failure", models.CharField(blank=True, max_length=200)),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Episode",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("stale", "Stale nodes"),
                            ("overfull", "Overfull nodes"),
                            ("stranded", "Nodes with stranded GPUs"),
                            ("unbooked", "Cards in use without a job"),
                            ("evicted", "Jobs evicted"),
                            ("expiring", "Jobs about to expire"),
                            ("idle", "Idle jobs"),
                            ("started", "Jobs started"),
                        ],
                        max_length=16,
                    ),
                ),
                ("subject", models.CharField(max_length=64)),
                ("since", models.DateTimeField()),
                ("told", models.BooleanField(default=False)),
                ("gone_since", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("kind", "subject"), name="one_episode_per_subject")],
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("stale", "Stale nodes"),
                            ("overfull", "Overfull nodes"),
                            ("stranded", "Nodes with stranded GPUs"),
                            ("unbooked", "Cards in use without a job"),
                            ("evicted", "Jobs evicted"),
                            ("expiring", "Jobs about to expire"),
                            ("idle", "Idle jobs"),
                            ("started", "Jobs started"),
                        ],
                        max_length=16,
                    ),
                ),
                ("text", models.TextField()),
                ("path", models.TextField(help_text="The page that says more.")),
                ("created_at", models.DateTimeField(db_index=True)),
                (
                    "destination",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="notices", to="dashboard.destination"
                    ),
                ),
            ],
        ),
    ]
