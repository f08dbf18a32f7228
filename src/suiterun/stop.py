"""Why a run must end early."""


class Stop:
    """Signal handlers set it, so it takes no lock."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.signal = 0

    def request(self, reason: str, signal: int = 0) -> None:
        self.reason, self.signal = self.reason or reason, self.signal or signal

    def exit_status(self, otherwise: int) -> int:
        return 128 + self.signal if self.signal else otherwise


class Interrupted(BaseException):
    """A stop that came while there were no jobs to cancel."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(f"{stop.reason}, before it had any results")
        self.status = stop.exit_status(1)
