"""The setting that trades exact answers for fewer rounds."""

from dataclasses import dataclass
from numbers import Real
from types import ModuleType


@dataclass(frozen=True)
class Sketch:
    """Approximate quantiles and frequencies, off by at most `rank_error` of a column's rows.

    Under Plain, clients send the sketches of `datasketches`, which hold raw values, and the bound
    holds with high probability. Other mechanisms use sketches that can be summed.
    Two fits may then differ, but all clients of one fit get the same parameters.

    - Every step that needs quantiles uses it. Weighted quantiles always come from a search, which
      stops at the rank error.
    - K-means bins take their steps at the server, on two fine histograms whose moments it sees.
      The rank error does not bound their edges.
    - It serves SimpleImputer's most frequent value, and encoders that group infrequent categories
      and accept unknown ones. A rare value that the sketch does not name is then unknown. Below a
      rank error of 1e-4, and under `min_count`, these counts are exact.

    Parameters
    ----------
    rank_error : float, default 0.01
        The largest error in a rank or a count, as a share of the column's rows.

    Raises
    ------
    ValueError
        Unless `rank_error` is between 0 and 1.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import RobustScaler
    >>> import fedps
    >>> parts = np.split(np.arange(1000.0)[:, None], 2)
    >>> fed = fedps.Federation(parts, sketch=fedps.Sketch(rank_error=0.01))
    >>> bool(abs(fed.fit(RobustScaler()).center_[0] - 499.5) <= 11)
    True
    """

    rank_error: float = 0.01

    def __post_init__(self) -> None:
        error = self.rank_error
        if not isinstance(error, Real) or not 0 < error < 1:
            raise ValueError(f"rank_error must be a number between 0 and 1, not {error!r}")
        object.__setattr__(self, "rank_error", float(error))


def load_datasketches() -> ModuleType:
    """Internal. The library behind Plain's sketches, which not every installation has."""
    try:
        import datasketches
    except ImportError as error:
        raise ValueError(
            "a Sketch under Plain needs the package datasketches, which is not installed, and "
            "has no wheel for Python 3.14 or later. Install it, use privacy=Masking(), whose "
            "sketches do without it, or leave the sketch out."
        ) from error
    return datasketches
