"""Secure comparison and open searches at sites that are rebuilt for every message."""

import pytest

from privacy import Refused
from tests.sites.support import Sites

TABLES = {"a": "x,z\n1,-5\n3,1\n", "b": "x,z\n50,0\n70,1\n", "c": "x,z\n9,2\n11,0\n"}
IMPORTS = 'imports = ["tests.compared"]\n'
ALLOW = "allow_open_search = true\n"


def step(name, options=""):
    return f'[[steps]]\nuse = "tests.compared:{name}"\n{options}\n'


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_sites_compare_and_multiply(tmp_path, names):
    sites = Sites(tmp_path, {name: TABLES[name] for name in names}, IMPORTS)
    reaches, spread = sites.fit(step("Reaches", "least = 124") + step("Spread")).fitted
    assert reaches.answers_.tolist() == spread.answers_.tolist() == [True, False]


def test_a_recipe_with_an_open_search_needs_each_site_to_allow_it(tmp_path):
    recipe = 'search = "open"\n' + step("Searches")
    sites = Sites(tmp_path, TABLES, IMPORTS)
    with pytest.raises(Refused, match=f'Take search = "open" out .* put {ALLOW.strip()}'):
        sites.fit(recipe)
    assert len(sites.replies) == len(TABLES)
    assert Sites(tmp_path, TABLES, ALLOW + IMPORTS).fit(recipe).fitted[0].search_ == "open"


@pytest.mark.parametrize(
    ("options", "way_out"),
    [("", 'Use search = "secure"'), ("real = true", "Use"), ("asks_first = true", "Ask for less")],
)
def test_a_query_of_an_open_search_is_refused_whatever_the_recipe_says(tmp_path, options, way_out):
    recipe = step("Searches", options)
    with pytest.raises(Refused, match=f"an open search shows .* {way_out}"):
        Sites(tmp_path, TABLES, IMPORTS).fit(recipe)
    fitted = Sites(tmp_path, TABLES, ALLOW + IMPORTS).fit(recipe).fitted[0]
    assert fitted.sums_.tolist() == [144, -1]


def test_a_site_that_accepts_plain_has_no_search_to_refuse(tmp_path):
    plain = 'privacy = "plain"\n'
    result = Sites(tmp_path, TABLES, plain + IMPORTS).fit(plain + step("Searches"))
    assert result.fitted[0].search_ == "open"
