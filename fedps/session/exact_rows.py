"""A client's rows under an exact mechanism, where its rules and records limit what may leave."""

from collections.abc import Sequence

from fedps.exposure.change.releases import Releases
from fedps.exposure.change.sources import Sources, derived_sources, own_sources, released_by
from fedps.protocol.requests import ClientTask, Derivation, Query, from_bytes, to_bytes
from fedps.protocol.rows import Rows
from fedps.protocol.view_cache import ViewCache

# Set once the rows have passed the rules: the columns that the session has released, and the key
# of the record that it has made of them.
_RELEASED = "fedps/released-columns"


class ExactRows(ViewCache):
    """Under `min_change`, it follows which of the client's own columns each view rests on."""

    def __init__(self, own: Rows, releases: Releases) -> None:
        super().__init__(own)
        self._releases = releases
        self._memory = own.site.seat.memory
        self._tracks_columns = bool(own.site.policy.rules.min_change)
        self._sources: dict[int, Sources] = {0: own_sources(own)} if self._tracks_columns else {}
        self._releasing: set[str] = set()

    def begin_answer(self) -> None:
        self._releasing = set()

    def check_rules(self) -> None:
        """Raise Breach if the rows are too few, or too like earlier ones. Once in a session."""
        if _RELEASED not in self._memory:
            self._releases.check_rows(self.own, self.own.site.people)
            self._memory[_RELEASED] = to_bytes(([], ""))

    def note_request(self, request: Query | ClientTask, view: int) -> None:
        """The answer will include this request's result on a view that is built."""
        if self._tracks_columns:
            self._releasing |= released_by(request, self._sources[view], self.own)

    def record_answer(self) -> None:
        """Enter in the records what the answer releases, before it leaves."""
        if _RELEASED not in self._memory:
            return
        self._releases.note_exact_totals()
        earlier, key = from_bytes(self._memory[_RELEASED], tuple[set[str], str])
        if self._releasing - earlier:
            released = sorted(earlier | self._releasing)
            key = self._releases.note_columns(self.own, self.own.site.people, released, key)
            self._memory[_RELEASED] = to_bytes((released, key))

    def _derive(self, number: int, derivation: Derivation, parents: Sequence[int]) -> Rows:
        rows = super()._derive(number, derivation, parents)
        if self._tracks_columns:
            first_parent = self.built[parents[0]]
            of_parents = [self._sources[parent] for parent in parents]
            self._sources[number] = derived_sources(derivation, first_parent, of_parents, rows)
        return rows
