"""An option on the command line holds for every file, so advice to pass one needs a caveat."""

import pytest

from fedps.recipes.recipe import Recipe
from fedps.sites.simulation import fit_files, sources_of
from privacy import Masking

CAVEAT = "applies to every file"


def error_of(folder, text, n_files=3):
    files = [folder / f"{number}.csv" for number in range(n_files)]
    for file in files:
        file.write_bytes(text)
    recipe = Recipe()
    with pytest.raises(ValueError, match=r"0\.csv") as caught:
        fit_files(sources_of(files, recipe, folder), recipe, Masking())
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "option"),
    [
        (b"x,y\n1,caf\xe9\n", "--encoding"),
        (b"1,2\n3,4\n", "--no-header"),
        (b'x,y\n"1,5",2\n"2,5",4\n', "--decimal"),
        (b"x,y\n1,2\n3,4,5\n", "--sep"),
        (b"x,x\n1,2\n", "--skip-rows"),
        (b"x,y\na,2\nb,4\nTotal,9\n", "--skip-footer"),
    ],
)
def test_advice_on_the_layout_has_the_caveat_for_several_files(tmp_path, text, option):
    error = error_of(tmp_path, text)
    assert option in error
    assert CAVEAT in error
    assert CAVEAT not in error_of(tmp_path, text, n_files=1)


def test_a_cell_that_spells_an_option_does_not_bring_the_caveat(tmp_path):
    error = error_of(tmp_path, b"x,y\n1,2\n3,4\n--sep,6\n7,8\n")
    assert "--also-missing" in error
    assert CAVEAT not in error
