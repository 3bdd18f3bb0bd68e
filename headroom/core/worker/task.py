"""Defines the base of every task, which handles expiry, clock steps, outages and database connections."""

from datetime import datetime
from typing import Any

from celery.contrib.django.task import DjangoTask
from django.db import close_old_connections
from django.utils import timezone

from headroom.core.health.outages import is_outage, note_outage
from headroom.core.web.base_path import reverse_with_base_path


class Task(DjangoTask):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        request = self.request
        if request.called_directly or request.is_eager:
            return self.run(*args, **kwargs)
        # Celery looks at the expiry on receipt, but the task may since have waited for a thread.
        if request.expires and datetime.fromisoformat(str(request.expires)) < timezone.now():
            return None
        # Beat loads this class before Django has loaded its models.
        from headroom.core.health.clock_steps import follow_clock

        reverse_with_base_path()
        try:
            follow_clock()
            return self.run(*args, **kwargs)
        except Exception as error:
            if not is_outage(error):
                raise
            note_outage(error)
            return None
        finally:
            close_old_connections()
