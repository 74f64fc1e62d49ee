"""Private categories that are text although they spell numbers."""

import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder

import fedps
from tests.cli.test_file_commands import run

CODES = pd.DataFrame({"postcode": ["7", "8"] * 500})
RECIPE = """
[[steps]]
use = "OneHotEncoder"
[privacy]
mechanism = "dp"
epsilon = 50
categories = { postcode = "private" }
"""


@pytest.mark.filterwarnings("error")
def test_declared_text_is_found_as_text():
    privacy = fedps.DifferentialPrivacy(50, categories="private")
    fed = fedps.Federation([CODES, CODES], privacy=privacy, text_columns=["postcode"])
    encoder = fed.fit(OneHotEncoder(sparse_output=False))
    assert encoder.transform(CODES[:2]).tolist() == [[1, 0], [0, 1]]


def test_a_recipes_private_categories_match_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.csv", "b.csv"):
        CODES.to_csv(name, index=False)
    (tmp_path / "recipe.toml").write_text(RECIPE)
    run("fit", "a.csv", "b.csv", "--recipe", "recipe.toml", "--out", "fitted.json")
    run("transform", "fitted.json", "a.csv", "--out", "out.csv")
    assert pd.read_csv("out.csv").sum().to_dict() == {"postcode_7": 500, "postcode_8": 500}
