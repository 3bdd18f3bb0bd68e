"""Says what the change log keeps of a destination."""

from dashboard.models import Destination
from headroom.core.changes.models import SubjectKind
from headroom.core.changes.recording import Secret, State
from headroom.core.changes.tracking import TrackedModel, track


def destination_state(destination: Destination) -> State:
    return {
        "name": destination.name,
        "user": destination.user.username if destination.user else None,
        "service": destination.service,
        "url": Secret(destination.url),
    }


def track_destinations() -> None:
    track(Destination, TrackedModel(SubjectKind.DESTINATION, destination_state))
