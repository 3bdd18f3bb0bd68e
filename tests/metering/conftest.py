import pytest
import time_machine

from tests.support.metering import NOON


@pytest.fixture
def clock():
    """Stops the time at NOON. `clock.shift(seconds)` moves it."""
    with time_machine.travel(NOON, tick=False) as traveller:
        yield traveller
