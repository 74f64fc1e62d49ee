"""The tables that a client derives from its own, at the server's request."""

from collections.abc import Sequence

from fedps.protocol.messages import NewView
from fedps.protocol.requests import Derivation, unpack
from fedps.protocol.rows import Rows
from privacy import ProtocolError


class ViewCache:
    """Builds each view of one table when it is first read. View 0 is the table itself."""

    def __init__(self, own: Rows) -> None:
        self.own = own
        self.built = {0: own}

    def get(self, views: Sequence[NewView], number: int) -> Rows:
        """`views` lists all of the session's views so far."""
        if number > len(views):
            raise ProtocolError(f"there is no view {number}")
        # An imputer's chain of views can be longer than Python's recursion limit.
        pending = [number]
        while number not in self.built:
            view = views[pending[-1] - 1]
            if absent := [parent for parent in view.parents if parent not in self.built]:
                pending.append(absent[0])
                continue
            ready = pending.pop()
            derivation = unpack(view.derivation, Derivation)
            self.built[ready] = self._derive(ready, derivation, view.parents)
            if derivation.supersedes_parent:
                del self.built[view.parents[0]]
        return self.built[number]

    def _derive(self, number: int, derivation: Derivation, parents: Sequence[int]) -> Rows:
        """Make one view, whose parents are built. Subclasses add their checks and records."""
        return derivation.apply(*(self.built[parent] for parent in parents))
