"""Find a compressor's mistakes on made-up updates, before it costs a training."""

from copy import deepcopy

import numpy as np

from .compression import Compressor, Plan, decoded, encoded, step_for

_ROUNDS = 200
# An unbiased compressor strays this many standard errors in about one check of 10,000 at worst.
_STANDARD_ERRORS = 10
_MOST_WRAPPED = 0.003
# Relative to the total. Float32 arithmetic errs by less.
_NEGLIGIBLE = 1e-5


def check_compressor(
    compressor: Compressor,
    bits: int = 8,
    *,
    length: int = 1000,
    n_clients: int = 10,
    allow_bias: bool = False,
) -> float:
    """Check that a compressor commutes with the sum, fits in its bits, and has no bias.

    Parameters
    ----------
    compressor : Compressor
        The compressor to run.
    bits : int, default 8
        The width of the sum.
    length, n_clients : int
        The size of each made-up update, and their number.
    allow_bias : bool, default False
        For a compressor that is biased by design.

    Returns
    -------
    float
        The root mean square error of a decoded total, relative to the total.

    Raises
    ------
    AssertionError
        If a check fails. The message names it.
    ValueError
        If `encode` or `decode` gives an array of the wrong kind.
    """
    rng = np.random.default_rng(0)
    # As in training, clients partly agree, and a few values are much larger than the rest.
    updates = rng.normal(0, 0.01, length) + rng.normal(0, 0.01, (n_clients, length))
    updates[:, ::50] *= 20
    truth = updates.sum(axis=0)
    scale = float(np.linalg.norm(truth))
    # Copies keep a compressor from passing anything to the server but its integers.
    clients, server = [deepcopy(compressor) for _ in updates], deepcopy(compressor)

    errors, wrapped = [], []
    for number in range(_ROUNDS):
        plan = Plan(length, bits, step_for(truth, bits), n_clients, position=(number, 0))
        pairs = zip(clients, updates, strict=True)
        sent = [encoded(client, update.copy(), plan, rng) for client, update in pairs]
        if len(set(map(len, sent))) > 1:
            raise _failure(compressor, "clients send different numbers of integers")
        total = np.sum(sent, axis=0, dtype=np.int64)
        estimate = decoded(server, total.copy(), plan)
        if number == 0:
            apart = sum(decoded(server, own.astype(np.int64), plan) for own in sent)
            if np.linalg.norm(estimate - apart) > _NEGLIGIBLE * scale:
                raise _failure(
                    compressor,
                    "it does not commute with the sum: decoding the total differs from adding "
                    "what each client's integers decode to",
                )
        errors.append((estimate - truth) / scale)
        wrapped.append(np.mean((total < -(2 ** (bits - 1))) | (total >= 2 ** (bits - 1))))

    if np.mean(wrapped) > _MOST_WRAPPED:
        raise _failure(
            compressor,
            f"{np.mean(wrapped):.1%} of the totals do not fit in {bits} bits. Rotate before "
            f"rounding, and scale up in decode() rather than in encode()",
        )
    if not allow_bias and _is_biased(np.array(errors), truth / scale):
        bias = np.linalg.norm(np.mean(errors, axis=0))
        raise _failure(
            compressor,
            f"it is biased: the mean of {_ROUNDS} decoded totals is off by "
            f"{bias:.2%}. If that is meant, pass allow_bias=True",
        )
    return float(np.sqrt(np.square(errors).sum(axis=1).mean()))


def _is_biased(errors: np.ndarray, direction: np.ndarray) -> bool:
    """Whether the errors of independent rounds lean along the total, or any other one way."""
    if np.linalg.norm(errors.mean(axis=0)) <= _NEGLIGIBLE:
        return False
    along_total = errors @ direction
    between_rounds = (errors @ errors.T)[np.triu_indices(len(errors), 1)]
    return _is_off_zero(along_total) or _is_off_zero(between_rounds)


def _is_off_zero(samples: np.ndarray) -> bool:
    return bool(abs(samples.mean()) > _STANDARD_ERRORS * samples.std() / np.sqrt(len(samples)))


def _failure(compressor: Compressor, reason: str) -> AssertionError:
    return AssertionError(f"{type(compressor).__name__} fails: {reason}.")
