"""A regression's coefficients and intercept, with the same bits at every party that replays it."""

import numpy as np

from fedps.protocol.closeness import are_close
from fedps.protocol.server import Server


def agreed_coefficients(server: Server, coef: np.ndarray, root: np.ndarray) -> np.ndarray:
    """The server's, if they predict alike. `root` is a Gram root of the features, and then of y."""
    width = coef.shape[-1]

    def predicts_alike(other: np.ndarray) -> bool:
        spreads = np.linalg.norm(root, axis=0)
        units = np.where(spreads[:width] > 0, spreads[:width], 1)
        floor = 1e-9 * max(np.abs(coef * units).max(initial=0), spreads[width:].max())
        return other.shape == coef.shape and are_close(coef * units, other * units, floor)

    return server.agreed(coef, predicts_alike)


def intercept_of(coef: np.ndarray, X_offset: np.ndarray, y_offset: float) -> np.float64:
    """BLAS would round a dot product by the processor. NumPy's sum has one order everywhere."""
    return np.float64(y_offset - np.sum(coef * X_offset))
