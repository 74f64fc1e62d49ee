"""Reading a name from noisy votes on each of its bytes."""

import string

import numpy as np
from scipy.linalg import hadamard
from scipy.special import logsumexp

CODE_LENGTH = 32

# Each guess has a small chance of passing the hash although it is wrong.
_GUESSES = 12
# The log-likelihood ratio by which the votes must favour some name over none.
_EVIDENCE = 7.0
# A guess this much less likely than the best, as a log, is not worth that chance.
_UNLIKELY = 7.0
# The votes that the right byte may have, in deviations of the noise.
_STRENGTHS = np.array([2, 2.5, 3, 3.5, 4, 5, 6, 8])


def _log_prior(*groups: tuple[str, float]) -> np.ndarray:
    chances = np.full(256, 0.05 / 256)
    for characters, share in groups:
        chances[list(characters.encode())] += share / len(characters)
    return np.log(chances / chances.sum())


# Names tend to be text, and text to be Latin. Any other name just takes a few more rows.
_TYPE = _log_prior(("s", 0.7), ("if0na", 0.25))
_TEXT = _log_prior(
    ("etaoinsrl", 0.35),
    (string.ascii_lowercase + " -_", 0.37),
    (string.ascii_uppercase + string.digits, 0.2),
    (string.punctuation, 0.03),
)


def _code() -> np.ndarray:
    """32 signs for each byte: four cosets of a Reed-Muller code, whose words agree by at most 1/4.

    The 64 likeliest bytes share a coset, and so are as far apart as with a slot for each.
    """
    a, b, c, d = np.arange(CODE_LENGTH) >> np.arange(4)[:, None] & 1
    forms = 0 * a, a * b + c * d, a * c + b * d + c * d, a * b + a * c + b * d
    words = [sign * (-1) ** form * hadamard(CODE_LENGTH) for form in forms for sign in (1, -1)]
    # By the rounded priors, so that every processor gives the same order.
    return np.vstack(words)[np.argsort(-_TEXT.round(6), kind="stable").argsort(kind="stable")]


CODE = _code()


def spellings(votes: np.ndarray) -> list[bytes]:
    """The likeliest names, best first. `votes` has a row for each byte, in deviations of noise."""
    ballot = votes @ CODE.T / np.sqrt(CODE_LENGTH)
    prior = np.vstack([_TYPE, *[_TEXT] * (len(ballot) - 1)])
    if (ballot[0] + _TYPE / 4).argmax() != ord("s"):
        prior[1:] = -np.log(256)
    strengths = _STRENGTHS[:, None, None]
    scores = prior + strengths * ballot - strengths**2 / 2
    evidence = logsumexp(scores, axis=2).sum(axis=1)
    if evidence.max() < _EVIDENCE:
        return []
    guesses = [(0.0, b"")]
    for own in scores[evidence.argmax()]:
        best = np.argsort(-own.round(6), kind="stable")[:_GUESSES].tolist()
        longer = [(score + own[b], name + bytes([b])) for score, name in guesses for b in best]
        guesses = sorted(longer, reverse=True)[:_GUESSES]
    return [name for score, name in guesses if score > guesses[0][0] - _UNLIKELY]
