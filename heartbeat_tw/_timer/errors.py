"""What a wheel raises when it cannot take a call."""


class TooManyTimers(RuntimeError):
    """The wheel already holds `maxPending` calls."""


class TimerStopped(RuntimeError):
    """The wheel has been stopped."""
