"""Masking beside Flower's SecAgg+ and bare AES, and its cost as a federation grows."""

import copy
import logging
import os
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import CTR
from sklearn.preprocessing import StandardScaler

from fedps import Federation
from privacy import Block, Masking, Simulation, Vector

from .measure import Measurement, cpu_seconds, require

N_CLIENTS, THRESHOLD = 30, 20
# Flower's defaults: values within ±8 in 2**22 steps, added modulo 2**32.
_CLIP, _STEPS = 8.0, 2**22


def masking_against_secagg_plus() -> Iterator[Measurement]:
    """One mean of 30 float vectors, keys included. Every client holds a share of every other."""
    require("flwr")
    for n_values in (162, 100_000):
        updates = np.random.default_rng(0).uniform(-1, 1, (N_CLIENTS, n_values))
        start = time.process_time()
        flower_mean = secagg_plus_mean(updates, THRESHOLD)
        flower_seconds = time.process_time() - start
        for mean in (flower_mean, masked_mean(updates, THRESHOLD)):
            np.testing.assert_allclose(mean, updates.mean(0), atol=1e-4)
        yield Measurement(
            f"Masking(threshold={THRESHOLD}), {N_CLIENTS} clients, {n_values:,} values",
            cpu_seconds(partial(masked_mean, updates, THRESHOLD)),
            flower_seconds,
            "s",
            "Flower SecAgg+",
            at_most=0.2,
        )


def masking_against_its_streams() -> Iterator[Measurement]:
    """One whole sum, with its keys and the server's work, beside only the AES that it needs."""
    blocks = [Block(1_000_000, 32)]
    integers = np.random.default_rng(0).integers(-1000, 1000, (N_CLIENTS, blocks[0].length))
    vectors = [Vector.of(blocks, [row]) for row in integers]

    def masked_sum() -> np.ndarray:
        return Simulation(Masking(), N_CLIENTS).sum(vectors).values[0]

    np.testing.assert_array_equal(masked_sum(), integers.sum(0))
    yield Measurement(
        f"Masking(), {N_CLIENTS} clients, {blocks[0].length:,} values of 32 bits",
        cpu_seconds(masked_sum),
        cpu_seconds(partial(_bare_streams, N_CLIENTS * (N_CLIENTS - 1), blocks[0].nbytes)),
        "s",
        "its AES-256-CTR streams",
        at_most=1.4,
    )


def _bare_streams(count: int, size: int) -> None:
    """Each stream in one call, into memory that is already there."""
    zeros, stream = bytes(size), bytearray(size + 16)
    for _ in range(count):
        Cipher(AES(os.urandom(32)), CTR(bytes(16))).encryptor().update_into(zeros, stream)


def a_thousand_clients() -> Iterator[Measurement]:
    """StandardScaler under `neighbours=60`, on 500 rows by 54 columns at each client."""
    few, many = _cost_per_client(N_CLIENTS), _cost_per_client(1000)
    for what, unit in (("CPU time", "s"), ("traffic", "B")):
        name = f"Masking(neighbours=60), {what} per client of 1,000"
        yield Measurement(name, many[unit], few[unit], unit, f"{N_CLIENTS} clients", at_most=3)


def _cost_per_client(n_clients: int) -> dict[str, float]:
    parts = list(np.random.default_rng(0).normal(size=(n_clients, 500, 54)))
    federation = Federation(parts, privacy=Masking(neighbours=60))
    seconds = cpu_seconds(lambda: federation.fit(StandardScaler()))
    fit = federation.ledger.fits[-1]
    traffic = sum(fit.bytes_up.values()) + sum(fit.bytes_down.values())
    return {"s": seconds / n_clients, "B": traffic / n_clients}


def masked_mean(updates: np.ndarray, threshold: int) -> np.ndarray:
    step, blocks = 2 * _CLIP / _STEPS, [Block(updates.shape[1], 32)]
    integers = np.rint(updates.clip(-_CLIP, _CLIP) / step).astype(np.int64)
    simulation = Simulation(Masking(threshold=threshold), len(updates))
    total = simulation.sum([Vector.of(blocks, [row]) for row in integers])
    return total.values[0] * step / len(total.cohort)


def secagg_plus_mean(updates: np.ndarray, threshold: int) -> np.ndarray:
    """Run Flower's server workflow against its client mod, in this process."""
    from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
    from flwr.server import LegacyContext
    from flwr.server.compat.grid_client_proxy import GridClientProxy
    from flwr.server.workflow import SecAggPlusWorkflow
    from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 0
    grid: Any = _LocalGrid(updates)
    context = LegacyContext(Context(0, 0, {}, RecordDict(), {}))
    context.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    # The model that goes down to the clients is no part of the sum, so it is kept tiny.
    context.state[MAIN_PARAMS_RECORD] = ArrayRecord([np.zeros(1)])
    for node in grid.contexts:
        context.client_manager.register(GridClientProxy(node, grid, 0))
    workflow = SecAggPlusWorkflow(len(updates), threshold, max_weight=1)
    logging.disable(logging.WARNING)
    try:
        workflow(grid, context)
    finally:
        logging.disable(logging.NOTSET)
    return context.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()[0]


class _LocalGrid:
    """Hands each message straight to the client mod: no network and no serialisation."""

    def __init__(self, updates: np.ndarray) -> None:
        from flwr.app import Context, RecordDict

        self._updates = dict(enumerate(updates, 1))
        self.contexts = {node: Context(0, node, {}, RecordDict(), {}) for node in self._updates}

    def send_and_receive(self, messages: Iterable[Any], timeout: float | None = None) -> list[Any]:
        from flwr.client.mod import secaggplus_mod

        # The mod edits its message, and the workflow sends one record to many clients.
        return [
            secaggplus_mod(copy.deepcopy(m), self.contexts[m.metadata.dst_node_id], self._train)
            for m in messages
        ]

    def _train(self, message: Any, context: Any) -> Any:
        from flwr.app import Message
        from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
        from flwr.compat.common.recorddict_compat import fitres_to_recorddict

        parameters = ndarrays_to_parameters([self._updates[context.node_id]])
        result = FitRes(Status(Code.OK, ""), parameters, 1, {})
        return Message(fitres_to_recorddict(result, keep_input=False), reply_to=message)


BENCHMARKS = [masking_against_secagg_plus, masking_against_its_streams, a_thousand_clients]
