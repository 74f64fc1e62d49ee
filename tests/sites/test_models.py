"""Recipes that end in a model: `fedps fit`, `fedps predict` and deployed sites."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import fedps
from fedps.sites.records import open_records
from privacy import BudgetExceeded
from privacy.noise import budget
from tests.cli.test_file_commands import run
from tests.preprocessors.cases.logistic import converged, labelled
from tests.sites.support import Sites

X, Y = labelled(40, 2)
SCALE = 'target = "label"\n[[steps]]\nuse = "StandardScaler"\n'
LOGISTIC = SCALE + '[[steps]]\nuse = "LogisticRegression"\n'
NETWORK = SCALE + '[[steps]]\nuse = "MLPClassifier"\nhidden_layer_sizes = [3]\nrandom_state = 0\n'
NOISE = '[privacy]\nmechanism = "dp"\nepsilon = 1\n'
DECLARED = NOISE + 'bounds = [-5, 5]\ntarget_classes = ["no", "yes"]\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tables(labels=("no", "yes")):
    frame = pd.DataFrame(X, columns=["u", "v"]).assign(label=np.take(labels, Y))
    return {"a": frame[:15].to_csv(index=False), "b": frame[15:].to_csv(index=False)}


def fit(recipe, files=None):
    for name, text in (files or tables()).items():
        Path(f"{name}.csv").write_text(text)
    Path("recipe.toml").write_text(recipe)
    return run("fit", "a.csv", "b.csv", "--recipe", "recipe.toml", "--out", "f.json")


def predict(*options, source="a.csv"):
    run("predict", "f.json", source, "--out", "out.csv", *options)
    return pd.read_csv("out.csv", dtype={"prediction": str, "label": str})


@pytest.mark.parametrize("labels", [("no", "yes"), ("3", "7"), ("false", "true")])
def test_predictions_are_the_pooled_models_and_spelt_like_the_labels(labels):
    printed = fit(LOGISTIC + f"class_weight = {{ {labels[1]} = 3 }}\n", tables(labels))
    assert "intercept" in printed and "fedps predict" in printed
    scaled = StandardScaler().fit_transform(X)
    pooled = converged(LogisticRegression(class_weight={1: 3}), scaled, Y)
    rows = predict("--proba")
    assert list(rows) == ["prediction", *(f"probability_{label}" for label in labels), "label"]
    assert rows["prediction"].tolist() == np.take(labels, pooled.predict(scaled[:15])).tolist()
    np.testing.assert_allclose(rows.iloc[:, 1:3], pooled.predict_proba(scaled[:15]), atol=1e-6)


def test_new_rows_need_no_target_and_may_number_none():
    fit(LOGISTIC)
    Path("new.csv").write_text("v,u\n")
    assert predict("--proba", source="new.csv").shape == (0, 3)
    Path("new.csv").write_text(f"v,u\n{X[0, 1]},{X[0, 0]}\n")
    assert predict(source="new.csv").to_dict("list") == {"prediction": [predict().iloc[0, 0]]}


def test_a_regressor_predicts_numbers():
    fit('target = "label"\n[[steps]]\nuse = "Ridge"', tables((0.5, 2.0)))
    expected = Ridge().fit(X, np.take((0.5, 2.0), Y)).predict(X[:15])
    np.testing.assert_allclose(predict()["prediction"].astype(float), expected)
    with pytest.raises(ValueError, match="Leave --proba out"):
        predict("--proba")


def test_each_command_points_to_the_other():
    fit(LOGISTIC)
    with pytest.raises(ValueError, match="use `fedps predict`"):
        run("transform", "f.json", "a.csv", "--out", "out.csv")
    fit(SCALE)
    with pytest.raises(ValueError, match="use `fedps transform`"):
        predict()
    assert not Path("out.csv").exists()


def test_a_label_never_becomes_a_formula():
    fit(LOGISTIC, tables(("=1+1", "@home")))
    assert set(predict()["prediction"]) == {"'=1+1", "'@home"}


@pytest.mark.parametrize(
    ("recipe", "labels", "message"),
    [
        (LOGISTIC + '[[steps]]\nuse = "StandardScaler"', (0, 1), "must be the last step"),
        (LOGISTIC + 'columns = ["u"]', (0, 1), "takes every column"),
        (NETWORK + "[training]\nepochs = 3", (0, 1), "unknown key 'training.epochs'"),
        (NETWORK + "[training]\nsteps = 0", (0, 1), "steps must be"),
        (SCALE + "[training]\nsteps = 3", (0, 1), "no model to train"),
        (LOGISTIC, ("", "yes"), "needs a target in every row"),
        (LOGISTIC, (0.5, 1), "whole number"),
        (SCALE + '[[steps]]\nuse = "Ridge"', ("no", "yes"), "predicts numbers"),
    ],
)
def test_what_cannot_be_trained_is_named(recipe, labels, message):
    with pytest.raises(ValueError, match=message):
        fit(recipe, tables(labels))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [LOGISTIC, NETWORK + "[training]\nsteps = 3\n"], ids=len)
def test_sites_train_the_model_that_fedps_fit_does(tmp_path, recipe):
    consent = "allow_row_disclosure = true\n" if "MLPClassifier" in recipe else ""
    sites, recipe = Sites(tmp_path, tables(), consent), consent + recipe
    sites.fit(SCALE)
    sites.fit(recipe)
    fit(recipe)
    assert sites.path("b", "fitted.json").read_bytes() == Path("f.json").read_bytes()
    assert sites.results() == {"fitted.json"}


@pytest.mark.slow
def test_a_site_pays_for_training_on_top_of_what_an_earlier_release_stored(tmp_path):
    sites, recipe = Sites(tmp_path, tables(), NOISE), NETWORK + DECLARED
    earlier = (Path(__file__).parents[1] / "fixtures/budget-v1.json").read_bytes()
    with open_records(sites.path("a", "records.sqlite")) as records:
        records[budget.RECORD] = earlier
    result = sites.fit(recipe + "[training]\nsteps = 3\nsampling_rate = 0.2\nclip = 2\nshare = 0.5")
    assert fedps.load(sites.path("a", "fitted.json"))[-1].n_iter_ == 3
    cap, spent = budget.rho_at(22, 1, 1e-6), result.ledger.to_frame().rho.sum()
    assert spent == pytest.approx(cap - 3 / 256)
    with open_records(sites.path("a", "records.sqlite")) as records:
        assert json.loads(records[budget.RECORD])["order"] == 22
    with pytest.raises(BudgetExceeded):
        sites.fit(recipe)


def test_under_dp_error_bars_stand_beside_the_parameters_and_odd_labels_are_noted():
    printed = fit(LOGISTIC + DECLARED + "[training]\nsteps = 2", tables(("no", "Yes")))
    assert "mean, 95% bar" in printed and "scale, 95% bar" in printed
    assert "which target_classes does not list" in printed
