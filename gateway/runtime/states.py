"""A run's states, and every transition between them.

A run is PENDING while its failure can still be an HTTP error, and RUNNING once its answer has begun. A stop
of any kind moves it to a state in which the backend is being cancelled. That state says what is to happen
once the backend is done: so the first reason to stop holds, and cleanup always comes before the commit.

A signal that a state has no entry for changes nothing. That is how a late cancel loses its race.
"""

from enum import StrEnum, auto
from typing import Literal

from gateway.core.errors import GatewayError


class State(StrEnum):
    PENDING = auto()
    RUNNING = auto()

    # The backend is being cancelled.
    STOPPING = auto()
    REFUSING = auto()
    PAUSING = auto()
    PARKING = auto()
    HANDING_OVER = auto()
    LOSING = auto()

    # The backend is done.
    COMMITTING = auto()
    ENDED = auto()  # the client is told the outcome
    REFUSED = auto()  # the client has heard nothing, and gets the outcome's error. Nothing is stored
    HANDED_OVER = auto()  # another replica goes on from the last checkpoint
    WAITING = auto()  # it sleeps in the store, with no task and no lease, until some replica wakes it
    LOST = auto()  # another replica has taken the run, and decides its outcome
    IN_DOUBT = auto()  # the commit may have happened, so no outcome can be told


class Signal(StrEnum):
    BEGIN = auto()
    STOP = auto()  # a cancel, a disconnect, or a newer turn
    FAIL = auto()
    REFUSE = auto()  # the run cannot be stored, and the client has heard nothing of it
    PAUSE = auto()  # the agent has a question, which ends this response
    PARK = auto()  # the agent waits for a message or a time
    HAND_OVER = auto()
    LOSE_LEASE = auto()
    BACKEND_DONE = auto()
    COMMIT_REJECTED = auto()
    TELL_OUTCOME = auto()
    DOUBT = auto()


TRANSITIONS: dict[State, dict[Signal, State]] = {
    State.PENDING: {
        Signal.BEGIN: State.RUNNING,
        Signal.STOP: State.STOPPING,
        Signal.FAIL: State.REFUSING,
        Signal.PAUSE: State.PAUSING,
        Signal.REFUSE: State.REFUSING,
        Signal.LOSE_LEASE: State.LOSING,
        Signal.BACKEND_DONE: State.COMMITTING,
    },
    State.RUNNING: {
        Signal.STOP: State.STOPPING,
        Signal.FAIL: State.STOPPING,
        Signal.REFUSE: State.REFUSING,
        Signal.PAUSE: State.PAUSING,
        Signal.PARK: State.PARKING,
        Signal.HAND_OVER: State.HANDING_OVER,
        Signal.LOSE_LEASE: State.LOSING,
        Signal.BACKEND_DONE: State.COMMITTING,
    },
    State.STOPPING: {Signal.REFUSE: State.REFUSING, Signal.BACKEND_DONE: State.COMMITTING},
    State.PAUSING: {Signal.REFUSE: State.REFUSING, Signal.BACKEND_DONE: State.COMMITTING},
    State.PARKING: {Signal.BACKEND_DONE: State.WAITING},
    State.REFUSING: {Signal.BACKEND_DONE: State.REFUSED},
    State.HANDING_OVER: {Signal.BACKEND_DONE: State.HANDED_OVER},
    State.LOSING: {Signal.BACKEND_DONE: State.LOST},
    State.COMMITTING: {
        Signal.TELL_OUTCOME: State.ENDED,
        Signal.REFUSE: State.REFUSED,
        Signal.COMMIT_REJECTED: State.LOST,
        Signal.DOUBT: State.IN_DOUBT,
    },
    State.LOST: {Signal.TELL_OUTCOME: State.ENDED, Signal.REFUSE: State.REFUSED},
    State.ENDED: {},
    State.REFUSED: {},
    State.HANDED_OVER: {},
    State.WAITING: {},
    State.IN_DOUBT: {},
}

StopReason = Literal["cancelled", "steered", "paused", "waiting", "handover", "lost"] | GatewayError

_SIGNALS = {
    "paused": Signal.PAUSE,
    "waiting": Signal.PARK,
    "handover": Signal.HAND_OVER,
    "lost": Signal.LOSE_LEASE,
}


def signal_for(reason: StopReason) -> Signal:
    if isinstance(reason, GatewayError):
        return Signal.FAIL
    return _SIGNALS.get(reason, Signal.STOP)
