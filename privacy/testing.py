"""A conformance suite for mechanisms. It finds mistakes; it cannot prove a mechanism private."""

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from privacy.cheats import Outcome, run_cheats
from privacy.comparison.hidden import Ticket
from privacy.comparison.simulation import compare_in
from privacy.errors import ClientLost
from privacy.mechanism import Mechanism, Total
from privacy.simulation import Simulation
from privacy.vector import Block, Vector

__all__ = ["Outcome", "check_mechanism", "run_cheats"]

_WIDTHS = (8, 16, 24, 32, 40, 64, 72, 128, 320, 6464)
_NOISE_SAMPLES = 1000
# Honest noise strays this many standard errors in fewer than one run in a million.
_STANDARD_ERRORS = 7
# Each search for a pad reads the whole transcript, so a large session is sampled.
_SEARCHED_CLIENTS = 8


def check_mechanism(mechanism: Mechanism, n_clients: int | None = None) -> None:
    """Check that a mechanism keeps the interface's promises.

    - Totals are exact for slots of 8 to 6,464 bits, with negatives, wrap-around and empty blocks,
      over several sums. A noisy total must instead match the noise that it declares.
    - An exact mechanism carries a secure comparison.
    - Parties work when rebuilt from their seats.
    - All clients' replies are equally long, and no input appears in any message.
    - No pad travels in clear: no two runs of bytes in a session's messages add, subtract or XOR to
      a client's values, whatever their round, offset or byte order.
    - No reply repeats, and nothing is drawn from `random` or `np.random`.
    - Losing parties in any round gives the right total of a quorum, or `ClientLost`, and never
      totals of two different cohorts.

    It finds mistakes, and cannot prove a mechanism private. It cannot see a seed or key that is
    sent in clear, a pad that is encoded or split into pieces, what is revealed only after a
    dropout, or what colluding parties could work out.

    Parameters
    ----------
    mechanism : Mechanism
        The mechanism to run.
    n_clients : int, optional
        By default a few: more than its quorum, if it tolerates dropouts.

    Raises
    ------
    AssertionError
        If a check fails. The message names it.
    ValueError
        If the mechanism suits no small number of clients, and `n_clients` is not given.
    """
    suite = _Suite(mechanism, n_clients or _choose_size(mechanism))
    for check in (
        suite.settings_are_json,
        suite.totals_are_right,
        suite.comparisons_are_right,
        suite.parties_can_be_rebuilt,
        suite.noise_is_as_declared,
        suite.replies_are_equally_long,
        suite.inputs_are_hidden,
        suite.pads_are_sealed,
        suite.randomness_is_fresh,
        suite.lost_clients_are_handled,
    ):
        try:
            check()
        except Exception as error:
            name = check.__name__.replace("_", " ")
            raise AssertionError(f'{type(mechanism).__name__} fails "{name}": {error}') from error


class _Suite:
    def __init__(self, mechanism: Mechanism, n_clients: int) -> None:
        self.mechanism, self.n_clients = mechanism, n_clients
        self.inputs = random.Random(0)
        self.helper_records: dict[str, dict[str, bytes]] = {name: {} for name in mechanism.helpers}

    def settings_are_json(self) -> None:
        json.dumps(self.mechanism.settings())

    def totals_are_right(self) -> None:
        simulation = self.start()
        if self.mechanism.noisy:
            self.add(simulation, self.draw([(5, 24), (0, 32), (5, 64)]))
        else:
            vectors = self.draw([(0, 32), *((3, bits) for bits in _WIDTHS), (0, 8)])
            self.add(simulation, vectors)
            # All -1, then the largest and the smallest value: every carry, and both wrap-arounds.
            for value in (lambda _: -1, lambda half: half - 1, lambda half: -half):
                blocks = vectors[0].blocks
                arrays = [np.full(b.length, value(1 << b.bits - 1), object) for b in blocks]
                self.add(simulation, [Vector.of(blocks, arrays)] * self.n_clients)
        self.add(simulation, self.draw([(0, 64)]))
        self.add(simulation, self.draw([(100, 64)]))

    def comparisons_are_right(self) -> None:
        if self.mechanism.noisy or self.n_clients < 2:
            return
        for bits in (24, 128):
            simulation, vectors = self.start(), self.draw([(3, bits)])
            clients = simulation.session.clients
            arrays = {n: v.integers()[0] for n, v in zip(clients, vectors, strict=True)}
            # Thresholds on either side of each total, and as far away as the ring allows.
            half = 1 << bits - 1
            gaps = np.array([-half, -1, 0, 1, half - 1], object).repeat(3)
            slots = np.arange(len(gaps)) % 3
            thresholds = _exact_sum(vectors)[0][slots] - gaps
            answers = compare_in(
                simulation, Ticket(0, 3, bits, bits - 1), arrays, slots, thresholds
            )
            _expect(bool((answers == (gaps >= 0)).all()), f"one of {bits} bits is wrong")

    def parties_can_be_rebuilt(self) -> None:
        simulation = self.start(rebuild=True)
        for _ in range(3):
            self.add(simulation, self.draw([(4, 64)]))
        for name, seat in simulation.seats.items():
            state = [*seat.memory.values(), *seat.records.values()]
            _expect(all(type(v) is bytes for v in state), f'"{name}" keeps state that is not bytes')

    def noise_is_as_declared(self) -> None:
        if not self.mechanism.noisy:
            return
        vectors = self.draw([(_NOISE_SAMPLES, 32)])
        total = self.add(self.start(), vectors)
        assert total.noise is not None
        errors = (total.values[0] - _exact_sum(vectors)[0].astype(float)) / total.noise[0]
        slack = _STANDARD_ERRORS / _NOISE_SAMPLES**0.5
        _expect(abs(errors.mean()) < slack, f"the noise has a mean of {errors.mean():.2f} σ")
        _expect(abs(errors.std() - 1) < slack / 2**0.5, f"it is {errors.std():.2f} of its σ")

    def replies_are_equally_long(self) -> None:
        if not self.mechanism.hides_inputs:
            return
        simulation, vectors = self.start(), self.draw([(40, 64), (3, 24)])
        vectors[0] = Vector(vectors[0].blocks, bytes(len(vectors[0].data)))
        self.add(simulation, vectors)
        lengths: dict[int, set[int]] = {}
        for message in simulation.transcript:
            if message.sender in simulation.session.clients:
                lengths.setdefault(message.round, set()).add(len(message.payload))
        for number, sizes in lengths.items():
            _expect(len(sizes) == 1, f"round {number} has replies of {sorted(sizes)} bytes")

    def inputs_are_hidden(self) -> None:
        if not self.mechanism.hides_inputs:
            return
        if carrier := self.carrier():
            carrier.inputs_are_hidden()
        simulation = self.start()
        for _ in range(2):
            vectors = self.draw([(8, 64)])
            self.add(simulation, vectors)
            seen = b"".join(message.payload for message in simulation.transcript)
            for name, vector in zip(simulation.session.clients, vectors, strict=True):
                for value in vector.integers()[0].tolist():
                    packed = value.to_bytes(8, "little", signed=True)
                    spellings = (packed, packed[::-1], packed.hex().encode(), b"%d" % value)
                    found = abs(value) > 1 << 32 and any(s in seen for s in spellings)
                    _expect(not found, f'a value of "{name}" was sent in clear')

    def pads_are_sealed(self) -> None:
        if not self.mechanism.hides_inputs:
            return
        if carrier := self.carrier():
            carrier.pads_are_sealed()
        # With one value in every slot of every client, a single search clears a sound mechanism.
        first = self.draw([(8, 64)])[0]
        alike = [Vector(first.blocks, first.data[:8] * 8)] * self.n_clients
        if not _is_made_of_two(np.frombuffer(first.data, "<u8")[0], self.words([alike] * 2)):
            return
        sums = [self.draw([(8, 64)]) for _ in range(2)]
        words = self.words(sums)
        count = min(self.n_clients, _SEARCHED_CLIENTS)
        for client in np.linspace(0, self.n_clients - 1, count, dtype=int):
            for vectors in sums:
                values = np.frombuffer(vectors[client].data, "<u8")
                # In a long transcript one value may match by chance, but hardly two.
                _expect(
                    sum(_is_made_of_two(value, words) for value in values) < 2,
                    f'the pad of "client-{client}" was sent in clear, so the server can take it '
                    f"off. Seal it with privacy.channels.Channels.",
                )

    def randomness_is_fresh(self) -> None:
        if not (self.mechanism.hides_inputs or self.mechanism.noisy):
            return
        vectors, replies = self.draw([(64, 64)]), []
        for _ in range(2):
            with _seeded_generators():
                simulation = self.start()
                for _ in range(3):
                    simulation.transcript.clear()
                    self.add(simulation, vectors)
                    sender = simulation.session.clients[0]
                    sent = [m.payload for m in simulation.transcript if m.sender == sender]
                    replies.append(np.frombuffer(max(sent, key=len), np.uint8))
        # Noise changes a reply's low bytes, and hiding must change most of it.
        limit = 0.5 if self.mechanism.hides_inputs else 1
        for i, one in enumerate(replies):
            for other in replies[:i]:
                alike = (one == other).mean() if len(one) == len(other) else 0
                _expect(alike < limit, f"two replies for one vector are {alike:.0%} alike")

    def lost_clients_are_handled(self) -> None:
        simulation, vectors = self.start(), self.draw([(2, 64)])
        self.add(simulation, vectors)
        self.add(simulation, vectors)
        clients, quorum = simulation.session.clients, simulation.session.quorum
        helpers = [(name,) for name in self.mechanism.helpers]
        for lost in dict.fromkeys([clients[-1:], clients[quorum - 1 :], *helpers]):
            for number in range(1, simulation.rounds + 1):
                run = self.start(dropouts=dict.fromkeys(lost, number))
                try:
                    cohorts = {self.add(run, vectors).cohort for _ in range(2)}
                except ClientLost as error:
                    named = set(error.clients)
                    _expect(bool(named) and named <= set(lost), f"lost {lost}, but: {error}")
                    is_spare = lost == clients[-1:] and quorum < len(clients)
                    _expect(number > 1 or not is_spare, "it stopped although a quorum was there")
                else:
                    _expect(len(cohorts) == 1, f"totals with and without {lost} were revealed")

    def carrier(self) -> "_Suite | None":
        """The suite for the mechanism under the noise, where a leaked value can be recognised."""
        carrier = self.mechanism.carrier
        if carrier is self.mechanism or carrier.noisy:
            return None
        suite = _Suite(carrier, self.n_clients)
        suite.helper_records = self.helper_records
        return suite

    def start(self, **options: Any) -> Simulation:
        records = self.helper_records
        return Simulation(self.mechanism, self.n_clients, records=records, record=True, **options)

    def words(self, sums: Sequence[Sequence[Vector]]) -> np.ndarray:
        """The 64-bit words at each offset of the transcript, in both byte orders, sorted."""
        simulation = self.start()
        for vectors in sums:
            self.add(simulation, vectors)
        data = b"".join(message.payload for message in simulation.transcript)
        windows = np.ndarray((len(data),), "<u8", data + bytes(7), strides=(1,))
        return np.sort(np.concatenate([windows, windows.byteswap()]))

    def draw(self, shapes: Sequence[tuple[int, int]]) -> list[Vector]:
        """Random vectors: over the whole range, or for a noisy mechanism too small to wrap."""
        if not self.mechanism.noisy:
            blocks = tuple(Block(length, bits) for length, bits in shapes)
            size = sum(block.nbytes for block in blocks)
            return [Vector(blocks, self.inputs.randbytes(size)) for _ in range(self.n_clients)]
        rho = getattr(self.mechanism, "rho", 1) / 8
        blocks = tuple(Block(length, bits, sensitivity=1, rho=rho) for length, bits in shapes)

        def values(block: Block) -> np.ndarray:
            top = (1 << min(block.bits - 2, 44)) // self.n_clients
            return np.array([self.inputs.randint(-top, top) for _ in range(block.length)], int)

        return [Vector.of(blocks, [values(b) for b in blocks]) for _ in range(self.n_clients)]

    def add(self, simulation: Simulation, vectors: Sequence[Vector]) -> Total:
        """Run one sum, and compare it with Python's own over the cohort that it reports."""
        total, session = simulation.sum(vectors), simulation.session
        _expect(len(total.cohort) >= session.quorum, "a total covers less than the quorum")
        expected = _exact_sum([vectors[session.clients.index(name)] for name in total.cohort])
        _expect(self.mechanism.noisy == (total.noise is not None), "`noise` and `noisy` disagree")
        for i, (got, wanted) in enumerate(zip(total.values, expected, strict=True)):
            what = f"the total of {len(wanted)} slots of {vectors[0].blocks[i].bits} bits"
            _expect(got.shape == wanted.shape, f"{what} has the shape {got.shape}")
            if total.noise is None:
                _expect(got.tolist() == wanted.tolist(), f"{what} is wrong")
            else:
                error = np.abs(got - wanted.astype(float))
                _expect(bool((error <= 20 * total.noise[i]).all()), f"{what} is far off")
        return total


def _exact_sum(vectors: Sequence[Vector]) -> list[np.ndarray]:
    totals, columns = [], zip(*(vector.integers() for vector in vectors), strict=True)
    for block, arrays in zip(vectors[0].blocks, columns, strict=True):
        half = 1 << block.bits - 1
        totals.append((np.array(arrays).astype(object).sum(0) + half) % (2 * half) - half)
    return totals


def _is_made_of_two(value: np.uint64, words: np.ndarray) -> bool:
    """Whether `value` is the sum, the negated sum, the difference or the XOR of two `words`."""
    # In pieces, since a lattice scheme's transcript has millions of words.
    for some in np.array_split(words, len(words) // 2**16 + 1):
        for partners in (value - some, -(value + some), value + some, value ^ some):
            near = words[words.searchsorted(partners.min()) :]
            near = near[: near.searchsorted(partners.max(), "right")]
            if not len(near):
                continue
            if (near.take(near.searchsorted(partners), mode="clip") == partners).any():
                return True
    return False


def _choose_size(mechanism: Mechanism) -> int:
    sizes = {}
    for n_clients in (5, 4, 3, *range(6, 1000), 2):
        try:
            sizes[n_clients] = mechanism.quorum(n_clients) < n_clients
        except ValueError:
            continue
    if not sizes:
        raise ValueError(f"{mechanism} suits no small number of clients; pass n_clients")
    return max(sizes, key=sizes.__getitem__)


@contextmanager
def _seeded_generators() -> Iterator[None]:
    """Seed the global generators, fail if they are drawn from, and put them back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
        draws = random.random(), np.random.random()
        untouched = random.Random(0).random(), np.random.RandomState(0).random()
        _expect(draws == untouched, "it draws from `random` or `np.random`; use `secrets`")
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _expect(condition: bool, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)
