"""The installed scikit-learn, whose behaviour every fit follows where versions differ."""

import warnings

import sklearn

NEWEST_TESTED = (1, 10)
SKLEARN = tuple(int(part) for part in sklearn.__version__.split(".")[:2])

if SKLEARN > NEWEST_TESTED:
    warnings.warn(
        f"FedPS is tested up to scikit-learn {NEWEST_TESTED[0]}.{NEWEST_TESTED[1]}, and "
        f"{sklearn.__version__} is installed. Its fits may differ from the pooled ones. Upgrade "
        f"FedPS, or install 'scikit-learn<{NEWEST_TESTED[0]}.{NEWEST_TESTED[1] + 1}'.",
        stacklevel=1,
    )
