"""FedAvg on Cover under masks, at 8 and 4 bits beside 32."""

import time
from collections.abc import Iterator
from functools import cache
from statistics import median

from ..config import Config, Training
from ..metrics import Examples
from ..training import approaches
from ..training.fedavg import FedAvg
from ..training.parties import Parties
from ..training.shards import deal
from .data import cover
from .measure import Measurement

SEED, LEARNING_RATE, TIMED_ROUNDS, ROUNDS = 0, 1e-3, 4, 40
_PEER = "32 bits"


def time_of_a_round() -> Iterator[Measurement]:
    """Rounds alternate between the widths, so that a busy machine slows all alike."""
    clients, _ = _examples()
    trainings = {bits: _fedavg(clients, bits, Parties(len(clients))) for bits in (32, 8, 4)}
    # The first round has 32 bits at any width, and compiles the kernel.
    parameters = {bits: each.round(each.start(), 1)[0] for bits, each in trainings.items()}
    seconds: dict[int, list[float]] = {bits: [] for bits in trainings}
    for number in range(2, TIMED_ROUNDS + 2):
        for bits, fedavg in trainings.items():
            start = time.process_time()
            parameters[bits], _ = fedavg.round(parameters[bits], number)
            seconds[bits].append(time.process_time() - start)
    for bits, most in ((8, 1.2), (4, None)):
        times = median(seconds[bits]), median(seconds[32])
        yield Measurement(f"a round at {bits} bits", *times, "s", _PEER, at_most=most)


def upload_and_accuracy() -> Iterator[Measurement]:
    """On every twentieth training row, which leaves the upload as it is."""
    clients = [Examples(each.X[::20].copy(), each.y[::20].copy()) for each in _examples()[0]]
    upload, accuracy = {}, {}
    for bits in (32, 8, 4):
        parties = Parties(len(clients))
        fedavg = _fedavg(clients, bits, parties)
        parameters = fedavg.start()
        for number in range(1, ROUNDS + 1):
            parameters, _ = fedavg.round(parameters, number)
        upload[bits], accuracy[bits] = parties.meter.upload_lap(), fedavg.accuracy(parameters)
    for bits, most_upload, most_gap in ((8, 0.28, 0.005), (4, 0.16, 0.01)):
        name = f"upload of {ROUNDS} rounds at {bits} bits"
        yield Measurement(name, upload[bits], upload[32], "bytes", _PEER, at_most=most_upload)
        name = f"accuracy at {bits} bits, from that at 32"
        gap = abs(accuracy[bits] - accuracy[32])
        yield Measurement(name, gap, most_gap, "share", "limit", at_most=1)


@cache
def _examples() -> tuple[list[Examples], Examples]:
    data, config = cover(), Config("cover")
    shards = deal(data, config, "label_skew", SEED, public=False)
    return approaches.centralized(data, shards, config, SEED).examples(data, shards)


def _fedavg(clients: list[Examples], bits: int, parties: Parties) -> FedAvg:
    training = Training(privacy={"mechanism": "masking"}, bits=bits)
    return FedAvg(clients, _examples()[1], 7, training, LEARNING_RATE, SEED, parties=parties)


BENCHMARKS = [time_of_a_round, upload_and_accuracy]
