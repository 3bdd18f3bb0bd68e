"""Tells the log that the database is out of reach, without flooding it."""

import logging
import math
import time

log = logging.getLogger("headroom")
QUIET_SECONDS = 30
last_logged = -math.inf


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def log_outage(error: BaseException) -> None:
    global last_logged
    if time.monotonic() - last_logged > QUIET_SECONDS:
        last_logged = time.monotonic()
        log.error("The database is unavailable: %s", first_line(error))
