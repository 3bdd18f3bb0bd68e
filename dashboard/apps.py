from django.apps import AppConfig


class DashboardConfig(AppConfig):
    name = "dashboard"

    def ready(self) -> None:
        from dashboard.notices.changes import track_destinations
        from dashboard.notices.clock_steps import follow_step
        from headroom.core.health.clock_steps import clock_stepped

        clock_stepped.connect(follow_step)
        track_destinations()
