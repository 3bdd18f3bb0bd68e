from django.apps import AppConfig


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        from headroom.health.pulse import resumed
        from jobs.lifecycle import forgive_downtime

        resumed.connect(forgive_downtime)
