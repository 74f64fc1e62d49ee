"""`fedps audit` on real fits. At this confidence a sound mechanism fails once in 10**7 runs."""

import re
from dataclasses import replace

import msgspec
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from fedps.audit.observer import Observer
from fedps.audit.subject import of_estimators, of_recipe
from fedps.dp import queries
from fedps.dp.gradients import ClippedGradients
from fedps.recipes.recipe import Recipe
from fedps_experiments.cli import app

STRICT = ["--confidence", "0.9999999", "--epsilon", "0.5", "--runs", "80", "--clients", "2"]
RECIPE = """
budget_share = 0.25

[[steps]]
use = "MinMaxScaler"
columns = ["age"]

[[steps]]
use = "OneHotEncoder"
columns = "text"
min_frequency = 5

[privacy]
mechanism = "dp"
epsilon = 2
over = "plain"
bounds = { age = [18, 90] }
categories = { ward = ["x", "y", "z"], town = "private" }
"""


def audit(*arguments):
    result = CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False)
    bound = re.search(r"ε ≥ ([\d.]+) with", result.output)
    return result.exit_code, float(bound[1]), result.output


@pytest.mark.slow
@pytest.mark.parametrize(("over", "view"), [("masking", "the totals"), ("plain", "replies")])
def test_the_bound_stays_under_the_claim(over, view):
    status, bound, text = audit(*STRICT, "--over", over)
    assert (status, bound <= 0.5) == (0, True)
    for words in ("Passed", view, "uses 100% of the ρ", "99.99999% confidence"):
        assert words in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mechanism", "over", "test"),
    [
        ("CutNoise", "masking", "likelihood ratio"),
        ("Freeloading", "plain", "likelihood ratio"),
        ("Talkative", "masking", "size of the client's replies"),
    ],
)
def test_a_broken_mechanism_exceeds_its_claim(mechanism, over, test):
    path = f"tests.audit.broken:{mechanism}"
    status, bound, text = audit(*STRICT, "--mechanism", path, "--over", over)
    assert (status, bound > 0.5) == (3, True)
    assert "FAILED" in text
    assert test in text


@pytest.mark.slow
def test_a_query_that_forgets_to_clip_is_caught(monkeypatch):
    monkeypatch.setattr(queries, "position", lambda x, low, high: (x - low) / (high - low) * 2 - 1)
    status, _, text = audit(*STRICT, "--over", "plain", "--clients", 1)
    assert status == 3
    assert int(re.search(r"uses (\d+)%", text)[1]) > 100


TRAINING = [*STRICT, "--model", "LogisticRegression", "--over", "plain", "--clients", 1]
TRAINING += ["--steps", 2, "--sampling-rate", 0.95]


@pytest.mark.slow
def test_sound_training_passes():
    status, _, text = audit(*TRAINING)
    assert status == 0 and "Passed" in text and "steps = 2" in text


@pytest.mark.slow
def test_training_with_a_tenth_of_its_noise_is_caught():
    tenth = ["--mechanism", "tests.audit.broken:CutTenfold"]
    status, _, text = audit(
        *TRAINING, *tenth, "--epsilon", 1.5, "--runs", 400, "--confidence", 0.99
    )
    assert status == 3, text


@pytest.mark.slow
def test_training_that_does_not_clip_is_caught(monkeypatch):
    def unclipped(self, rows, sample):
        """A thousand times the clip is more than any gradient here."""
        return 1000 * clipped(msgspec.structs.replace(self, clip=1000 * self.clip), rows, sample)

    clipped = ClippedGradients.over
    monkeypatch.setattr(ClippedGradients, "over", unclipped)
    status, _, text = audit(*TRAINING)
    assert status == 3 and int(re.search(r"uses (\d+)%", text)[1]) > 100


@pytest.mark.parametrize(
    "name", ["RobustScaler", "OneHotEncoder", "TargetEncoder", "BayesianRidge", "KMeans"]
)
def test_the_extra_row_uses_much_of_the_sensitivity_and_no_more(name):
    pairs = of_estimators([name], {"over": "plain", "epsilon": 10})
    if name == "KMeans":
        # The row's effect depends on where the centres start.
        for pair in pairs:
            pair.job.recipe.set_params(random_state=0)
    sightings = [Observer(pair, 1).watch(with_row=True) for pair in pairs]
    # A row can use all of it, and the two sums of floats then differ in their last digit.
    assert 0.5 < max(sighting.used / sighting.charged for sighting in sightings) <= 1 + 1e-12


def test_random_folds_are_not_taken_for_the_extra_rows_effect():
    pair, _ = of_estimators(["TargetEncoder"], {"over": "plain", "epsilon": 10})
    job = replace(pair.job, recipe=make_pipeline(pair.job.recipe, StandardScaler()))
    sighting = Observer(replace(pair, job=job), 1).watch(with_row=True)
    assert 0 < sighting.used <= sighting.charged


@pytest.mark.slow
def test_a_recipe_is_held_to_its_share_and_few_runs_are_called_inconclusive(tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    status, bound, text = audit("--recipe", tmp_path / "recipe.toml", "--runs", 8)
    assert (status, bound) == (0, 0)
    assert 0.9 < float(re.search(r"Claimed: +ε = ([\d.]+)", text)[1]) < 1
    assert "Inconclusive" in text


def test_a_fit_with_no_statistic_says_so():
    assert "asks for no statistic" in audit("--preprocessor", "Normalizer", "--runs", 8)[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--runs", 3], "runs must be"),
        (["--confidence", 95], "confidence must be"),
        (["--confidence", "nan"], "confidence must be"),
        (["--clients", 1], "at least 2 clients"),
        (["--epsilon", -1], "epsilon"),
        (["--preprocessor", "Scaler"], "cannot fit Scaler"),
        (["--preprocessor", "Pipeline"], "through --recipe"),
        (["--preprocessor", "KNNImputer"], "differential privacy cannot cover"),
        (["--mechanism", "masking"], "pass --over masking"),
        (["--mechanism", "privacy:Plain"], "epsilon"),
        (["--mechanism", "tests.audit.broken:Absent"], "cannot load"),
        (["--recipe", "tests/fixtures/recipe-v1.toml"], "claims no ε"),
        (["--recipe", "recipe.toml", "--preprocessor", "KMeans"], "not both"),
    ],
)
def test_bad_options_are_refused(arguments, message, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    with pytest.raises(ValueError, match=message):
        audit(*arguments)


@pytest.mark.parametrize("steps", [(), ({"use": "StandardScaler", "columns": "numeric"},)])
def test_bounds_that_name_no_column_are_audited_beside_named_text(steps):
    dp = {"mechanism": "dp", "epsilon": 1, "bounds": [0, 9], "categories": {"ward": ["x", "y"]}}
    for subject in of_recipe(Recipe(steps=steps, privacy=dp), {}):
        assert subject.X.select_dtypes("number").shape[1] == 1
