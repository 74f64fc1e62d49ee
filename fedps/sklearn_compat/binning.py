"""The private state of a fitted KBinsDiscretizer."""

import numpy as np
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder


def attach_encoder(binner: KBinsDiscretizer) -> None:
    """Give a discretizer that has its `n_bins_` the encoder that one-hot output goes through."""
    if binner.encode != "ordinal":
        encoder = OneHotEncoder(
            categories=[np.arange(count) for count in binner.n_bins_],
            sparse_output=binner.encode == "onehot",
            dtype=binner.dtype or np.float64,
        )
        binner._encoder = encoder.fit(np.zeros((1, len(binner.n_bins_))))
