"""The command starts without the library, and the library still loads whole."""

import subprocess
import sys
from dataclasses import fields

import pytest
from typer.testing import CliRunner

import fedps
from fedps.cli.options import FitReadFlags
from fedps.csvfiles import ReadOptions
from fedps_experiments.cli import app


def test_the_list_of_commands_cuts_no_help_short():
    listed = CliRunner().invoke(app, ["--help"]).output.partition("Commands:")[2]
    assert "print its line for the recipe's [roster]." in " ".join(listed.split())
    assert "..." not in listed


def test_every_read_option_but_columns_is_a_flag():
    flags = {field.name for field in fields(FitReadFlags)}
    assert flags == set(ReadOptions.__struct_fields__) - {"columns"}


def test_every_public_name_loads_and_no_other():
    assert [getattr(fedps, name).__name__ for name in fedps.__all__] == fedps.__all__
    assert set(fedps.__all__) <= set(dir(fedps))
    with pytest.raises(AttributeError, match="Federatoin"):
        _ = fedps.Federatoin


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["fedps, sklearn.impute", "sklearn.impute, fedps"])
def test_importing_enables_iterative_imputer_in_either_order(imports):
    program = f"import {imports}; from sklearn.impute import IterativeImputer"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True)


@pytest.mark.slow
def test_load_alone_knows_the_estimators(tmp_path):
    from sklearn.preprocessing import StandardScaler

    fedps.save(StandardScaler().fit([[1.0], [3.0]]), tmp_path / "fitted.json")
    program = "from fedps import load; assert load('fitted.json').mean_ == 2"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
