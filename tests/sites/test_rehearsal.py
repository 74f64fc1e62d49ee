"""A site's dry run discloses what the real run would."""

import pandas as pd
import pytest

from tests.sites.in_process import Deployment, command

SCALE = '[[steps]]\nuse = "StandardScaler"\n'


@pytest.mark.parametrize(
    ("setting", "is_checked"),
    [("", True), ('adversary = "passive"\n', False)],
    ids=["default", "passive"],
)
def test_a_dry_run_assumes_the_adversary_of_the_real_run(tmp_path, setting, is_checked):
    rows = pd.DataFrame({"age": [40, 41, 42] * 5})
    sites = Deployment(tmp_path, dict.fromkeys(("north", "east", "south"), rows))
    recipe = sites.recipe(setting + SCALE)
    result = command("fit", "--dry-run", "--recipe", recipe, "--site", sites.path("north"))
    assert result.exit_code == 0, result.output
    assert ("Clients replay the fit" in result.output) == is_checked
