from django.apps import AppConfig


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        from headroom.health.pulse import resumed
        from jobs.eviction import watch_pressure
        from jobs.lifecycle import forgive_downtime
        from jobs.metering import measured

        measured.connect(watch_pressure)
        resumed.connect(forgive_downtime)
