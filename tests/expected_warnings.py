"""Marks for the warnings that tiny or odd tables bring about. Any other warning fails its test."""

import pytest

DISCLOSURES = pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")
DEGENERATE_COLUMNS = pytest.mark.filterwarnings(
    "ignore:Bins whose width are too small",
    r"ignore:Feature \d+ is constant",
    r"ignore:.*the features \[.*\] are constant",
    "ignore:Skipping features without any observed values",
)
