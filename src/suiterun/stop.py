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
