"""The ways in which a private sum can fail."""

from collections.abc import Iterable


class ClientLost(RuntimeError):
    """Parties stopped answering, and the work cannot safely go on without them."""

    def __init__(self, clients: Iterable[str], reason: str = "") -> None:
        self.clients, self.reason = tuple(sorted(clients)), reason
        super().__init__(self.clients, reason)

    def __str__(self) -> str:
        names = ", ".join(f'"{name}"' for name in self.clients)
        return f"no answer from {names}" + (f": {self.reason}" if self.reason else "")


class BudgetExceeded(RuntimeError):
    """The request would spend more privacy budget than is left."""


class ProtocolError(ValueError):
    """A message is damaged, repeated, late or of the wrong kind."""


class Refused(ValueError):
    """A party will not do what it was asked. The text holds no data, so it may travel."""
