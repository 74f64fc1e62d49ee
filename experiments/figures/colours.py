"""A colour for each name. It depends on the name alone, so all figures of a paper agree."""

import math
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from matplotlib import colormaps
from matplotlib.colors import to_hex

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, SKY, GREEN = "#0072B2", "#56B4E9", "#009E73"
VERMILION, ORANGE, PURPLE, ROSE = "#D55E00", "#E69F00", "#CC79A7", "#CC6677"
NAVY, BROWN, BLACK, GREY, PALE_GREY = "#003F6B", "#7A4B00", "#000000", "#777777", "#A8A8A8"
# Most are from Paul Tol's muted scheme.
_SPARE = ("#332288", "#44AA99", "#999933", "#882255", "#117733", "#AA4499", ROSE, BROWN)

_APPROACHES = {
    "centralized": SKY,
    "none": VERMILION,
    "transfer": PURPLE,
    "local": GREEN,
    "federated": NAVY,
}
_MECHANISMS = {
    "plain": PALE_GREY,
    "masking": BLUE,
    "masking with rules": SKY,
    "all pairs": BLUE,
    "committee": GREEN,
    "paillier": ORANGE,
    "bfv": PURPLE,
    "dp": VERMILION,
    "no noise": BLACK,
    "central noise": BLACK,
    "raw upload": BLACK,
}
_ALGORITHMS = {
    "fedavg": BLUE,
    "fedsgd": BLACK,
    "fedprox": ORANGE,
    "fedadam": GREEN,
    "fedyogi": PURPLE,
    "scaffold": VERMILION,
}
_QUANTILE_METHODS = {
    "kll": ORANGE,
    "summed sketch": BLUE,
    "exact secure search": GREEN,
    "exact open search": PURPLE,
}
_WIDTHS = {
    32: BLUE,
    24: NAVY,
    16: GREEN,
    14: ROSE,
    12: SKY,
    10: BROWN,
    8: ORANGE,
    6: PURPLE,
    4: VERMILION,
}
_KNOWN = _APPROACHES | _MECHANISMS | _ALGORITHMS | _QUANTILE_METHODS
_KNOWN |= {f"{bits} bits": colour for bits, colour in _WIDTHS.items()}

_EPSILON = re.compile(r"ε = (\d+\.?\d*(?:e[+-]?\d+)?)")
# A key's size and δ do not make another mechanism.
_DETAIL = re.compile(r"\d{4} bits|δ = .*|ε = .*")
_chosen: ContextVar[Mapping[str, str]] = ContextVar("chosen colours")


@contextmanager
def choosing(colours: Mapping[str, str]) -> Iterator[None]:
    """Within the block, these names have the user's colours."""
    token = _chosen.set(colours)
    try:
        yield
    finally:
        _chosen.reset(token)


def colour_of(name: str) -> str:
    """In a name such as "Masking, 8 bits", the last part decides."""
    if name in _chosen.get({}):
        return _chosen.get()[name]
    parts = [part for part in name.lower().split(", ") if not _DETAIL.fullmatch(part)]
    epsilon = _EPSILON.search(name)
    if epsilon and parts in ([], ["dp"]):
        return _shade(float(epsilon[1]))
    if parts and parts[-1] in _KNOWN:
        return _KNOWN[parts[-1]]
    return _SPARE[zlib.crc32(name.encode()) % len(_SPARE)]


def _shade(epsilon: float) -> str:
    """From a pale red at ε = 0.1 to a dark one at 10."""
    decades = math.log10(min(max(epsilon, 0.1), 10))
    return to_hex(colormaps["Reds"](0.66 + 0.34 * decades))
