"""The ways in which a private sum can fail."""

from collections.abc import Iterable


class ClientLost(RuntimeError):
    """Parties stopped answering, and the work cannot safely go on without them.

    Parameters
    ----------
    clients : iterable of str
        The parties that did not answer.
    reason : str, optional
        Why the work needs them.

    Examples
    --------
    >>> import privacy
    >>> session = privacy.Simulation(privacy.Masking(), ["a", "b", "c"], dropouts={"c": 1})
    >>> vector = privacy.Vector.of([privacy.Block(1, 32)], [[7]])
    >>> try:
    ...     session.sum([vector] * 3)
    ... except privacy.ClientLost as error:
    ...     print(error.clients)
    ('c',)
    """

    def __init__(self, clients: Iterable[str], reason: str = "") -> None:
        self.clients = tuple(sorted(clients))
        self.reason = reason
        super().__init__(self.clients, reason)

    def __str__(self) -> str:
        names = ", ".join(f'"{name}"' for name in self.clients)
        if self.reason:
            return f"no answer from {names}: {self.reason}"
        return f"no answer from {names}"


class BudgetExceeded(RuntimeError):
    """The request would spend more privacy budget than is left.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.full((5000, 1), age) for age in (30.0, 40.0, 50.0)]
    >>> fed = fedps.Federation(parts, privacy=fedps.DifferentialPrivacy(1.0, bounds=(0, 100)))
    >>> scaler = fed.fit(StandardScaler())  # It takes the whole budget.
    >>> try:
    ...     fed.fit(StandardScaler())
    ... except fedps.BudgetExceeded:
    ...     print("nothing is left")
    nothing is left
    """


class ProtocolError(ValueError):
    """A message is damaged, repeated, late or of the wrong kind."""


class Refused(ValueError):
    """A party will not do what it was asked. The text holds no data, so it may travel."""
