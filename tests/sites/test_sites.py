import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedps
from fedps import BFV, Committee, Masking, Paillier, Plain
from fedps import DifferentialPrivacy as DP
from fedps.apply.fitted import fitted_bytes
from fedps.apply.reading_back import read_transformed
from fedps.protocol.policy import settings_of
from fedps.recipes.recipe import Recipe
from fedps.sites.minimum_policy import MinimumPolicy
from fedps.sites.records import open_records
from fedps.sites.simulation import fit_files, sources_of
from fedps.sites.site_file import read_config
from privacy import BudgetExceeded, ClientLost, Refused
from tests.sites.support import Sites

FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLES = {
    "a": "age,ward,y\n1,x,0\n3,y,1\n",
    "b": "y,ward,age\n1,,50\n0,,\n",
    "c": "age,ward,y\n900,x,1\n1100,z,0\n",
}
TARGET = 'target = "y"\n'
SCALE = TARGET + '[[steps]]\nuse = "StandardScaler"\ncolumns = ["age"]\n'
NOISE = '[privacy]\nmechanism = "dp"\nepsilon = 1.0\n'
NOISY_SCALE = SCALE + NOISE + 'bounds = [0, 100]\ncategories = { ward = ["x", "y"] }\n'

pytestmark = pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")


@pytest.mark.slow
def test_every_site_ends_with_the_in_process_fit_and_its_own_rows(tmp_path):
    sites = Sites(tmp_path, TABLES)
    sites.fit(TARGET).save(tmp_path / "server.json")
    recipe, files = Recipe(target="y"), [sites.path(name, "rows.csv") for name in TABLES]
    local = fit_files(sources_of(files, recipe, tmp_path), recipe, Masking())
    for path in (tmp_path / "server.json", *(sites.path(name, "fitted.json") for name in TABLES)):
        assert path.read_bytes() == fitted_bytes(local.fitted, local.columns)
    ages = np.array([1, 3, 50, 50, 900, 1100])
    rows = pd.read_csv(sites.path("b", "transformed.csv"))
    assert list(rows) == ["age", "ward_x", "ward_y", "ward_z", "y"]
    age = (50 - ages.mean()) / ages.std()
    assert np.allclose(rows, [[age, 1, 0, 0, 1], [age, 1, 0, 0, 0]])


@pytest.mark.slow
def test_the_key_holder_stores_no_key(tmp_path):
    paillier = '[privacy]\nmechanism = "paillier"\nkey_bits = 2048\n'
    sites = Sites(tmp_path, TABLES, paillier)
    sites.add("key-holder", paillier)
    path, kept = sites.path("key-holder", "records.sqlite"), []
    for _ in range(2):
        scaler = sites.fit(SCALE + paillier).fitted[0].named_transformers_["chosen"]
        assert scaler.mean_ == pytest.approx([410.8])
        with open_records(path) as records:
            kept.append(dict(records))
    assert kept == [{}, {}]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_target_encoding_is_cross_fitted_at_the_sites(tmp_path):
    table = "ward,y\n" + "".join(f"x,{i}.5\n" for i in range(20))
    sites = Sites(tmp_path, {"a": table, "b": table})
    sites.fit(TARGET + '[[steps]]\nuse = "TargetEncoder"\ntarget_type = "continuous"')
    rows = pd.read_csv(sites.path("a", "transformed.csv"))
    assert rows["y"].tolist() == [i + 0.5 for i in range(20)]
    assert rows["ward"].nunique() > 1 and np.allclose(rows["ward"], 10, atol=4)


@pytest.mark.parametrize(
    ("table", "logged"),
    [
        ("age,ward,y\n1,x,0\nsecret,x,0\n", "secret"),
        (
            "age,ward,y\n" + "".join(f"1,secret{i},0\n" for i in range(9)),
            "looks like an identifier",
        ),
    ],
)
def test_an_error_about_data_stays_in_the_sites_log(tmp_path, caplog, table, logged):
    sites = Sites(tmp_path, TABLES | {"b": table})
    with pytest.raises(Refused, match=r'"b".*see its own log') as caught:
        sites.fit(TARGET + 'keep = ["ward"]\n[[steps]]\nuse = "OneHotEncoder"\ncolumns = ["ward"]')
    assert logged in caplog.text
    assert b"secret" not in b"".join(sites.replies) + str(caught.value).encode()
    assert not sites.results()


@pytest.mark.parametrize(
    "read",
    [
        "skip_rows = 1\nheader = true",
        'encoding = "utf-16-le"',
        'sep = ";"',
        'names = ["x", "patient"]',
        "skip_footer = 1",
        "multiline = true",
    ],
)
def test_a_recipe_cannot_say_where_a_files_names_and_rows_are(tmp_path, read):
    table = "patient,age\nsecret,1\nother,30\n"
    sites = Sites(tmp_path, {"a": table, "b": table}, NOISE + '[read]\ndrop = ["patient"]')
    with pytest.raises(Refused, match="its own site file"):
        sites.fit(f"{NOISE}bounds = [0, 100]\n[read]\n{read}")
    assert b"secret" not in b"".join(sites.replies)


def test_a_sites_own_layout_prevails(tmp_path):
    tables = {name: "Title\n" + table.replace(",", ";") for name, table in TABLES.items()}
    sites = Sites(tmp_path, tables, '[read]\nsep = ";"\nskip_rows = 1')
    fitted = sites.fit(SCALE + '[read]\nskip_rows = 2\nencoding = "utf-8"').fitted
    assert fitted[0].named_transformers_["chosen"].mean_ == pytest.approx([410.8])


@pytest.mark.parametrize(
    ("policy", "recipe", "message"),
    [
        ("", 'target = "patient"\n[[steps]]\nuse = "TargetEncoder"', "its own log"),
        ('[read]\ndrop = ["patient"]', 'target = "patient"', "site file drops"),
        ('[read]\ndrop = ["patient"]', 'target = "PATIENT"', "site file drops"),
        ("", NOISE.replace("1.0", "1e9") + 'categories = { patient = "private" }', "of its own"),
    ],
)
def test_identifiers_stay_home_as_a_target_and_under_token_noise(tmp_path, policy, recipe, message):
    table = "patient,age\n" + "".join(f"secret{i},1\n" for i in range(9))
    sites = Sites(tmp_path, {"a": table, "b": table}, policy)
    with pytest.raises(Refused, match=message):
        sites.fit(recipe + "\nbounds = [0, 9]" * ("privacy" in recipe))
    assert len(sites.replies) == 2


def test_a_sites_own_budget_needs_no_check_for_identifiers(tmp_path):
    table = "age,ward,y\n" + "".join(f"1,secret{i},0\n" for i in range(9))
    sites = Sites(tmp_path, {"a": table, "b": table}, NOISE)
    sites.fit(NOISY_SCALE + '[[steps]]\nuse = "OneHotEncoder"\ncolumns = "text"\n')
    assert fedps.load(sites.path("a", "fitted.json"))


def test_results_are_no_more_readable_than_the_data_or_the_files_they_replace(tmp_path):
    sites = Sites(tmp_path, TABLES)
    sites.path("a", "rows.csv").chmod(0o400)
    sites.path("b", "fitted.json").touch(0o600)
    sites.fit(SCALE)
    for path in (sites.path("a", "transformed.csv"), sites.path("b", "fitted.json")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600 and path.read_bytes()


def test_types_that_differ_between_sites_name_the_column(tmp_path):
    sites = Sites(tmp_path, TABLES | {"b": "age,ward,y\n1,7,0\n"})
    with pytest.raises(ValueError, match='"ward" is numeric at some sites and text at others'):
        sites.fit(TARGET)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [TARGET, SCALE, NOISY_SCALE.replace("1.0", "1e9")])
def test_the_letter_case_of_a_sites_names_changes_nothing(tmp_path, recipe):
    results = []
    for label, header in (("clean", "y,ward,age"), ("capitals", "Y,WARD,Age")):
        (tmp_path / label).mkdir()
        policy = NOISE.replace("1.0", "1e9") if "privacy" in recipe else ""
        sites = Sites(tmp_path / label, TABLES | {"b": f"{header}\n1,x,50\n0,y,20\n"}, policy)
        sites.fit(recipe)
        results.append(pd.read_csv(sites.path("b", "transformed.csv")))
    pd.testing.assert_frame_equal(*results, atol=0.01)


@pytest.mark.slow
def test_an_extra_column_names_its_site_and_the_way_out(tmp_path):
    sites = Sites(tmp_path, TABLES | {"a": "age,ward,y,more\n1,x,0,5\n"})
    with pytest.raises(ValueError, match=r'^site "a": it has the column "more".*drop under'):
        sites.fit(TARGET)
    sites.fit(TARGET + '[read]\ndrop = ["more"]')


def test_a_lost_site_is_named_and_no_file_is_left(tmp_path):
    def lose_b(number, messages):
        return {name: m for name, m in messages.items() if name != "b" or number < 2}

    sites = Sites(tmp_path, TABLES)
    with pytest.raises(ClientLost, match='"b"'):
        sites.fit(SCALE, interfere=lose_b)
    assert not sites.results()


def test_a_file_that_changes_during_the_fit_stops_it(tmp_path):
    def edit(number, messages):
        sites.path("a", "rows.csv").write_text(TABLES["a"] + "5,x,0\n" * number)
        return messages

    sites = Sites(tmp_path, TABLES)
    with pytest.raises(Refused, match="changed during the fit"):
        sites.fit(SCALE, interfere=edit)


def test_the_cohort_outlasts_a_run(tmp_path):
    sites = Sites(tmp_path, TABLES)
    sites.fit(SCALE)
    with pytest.raises(Refused, match="change of cohort"):
        sites.fit(SCALE, ["a", "b"])


@pytest.mark.parametrize("privacy", ["", '[privacy]\nmechanism = "masking"\nthreshold = 2\n'])
def test_runs_that_overlap_cannot_have_different_cohorts(tmp_path, privacy):
    def run_without_c(number, messages):
        if number == 2:
            sites.fit(SCALE, ["a", "b"])
        return messages

    sites = Sites(tmp_path, TABLES, privacy)
    with pytest.raises(Refused, match="change of cohort"):
        sites.fit(SCALE + privacy, interfere=run_without_c)


@pytest.mark.parametrize(
    ("policy", "recipe", "message"),
    [
        ("", SCALE + '[privacy]\nmechanism = "plain"', "refuses.*Plain"),
        (NOISE, SCALE, "refuses.*Masking"),
        (NOISE, NOISY_SCALE.replace("1.0", "1.5"), "refuses.*1.5"),
        ("min_clients = 4", SCALE, "at least 4 clients"),
    ],
)
def test_a_run_with_less_privacy_is_refused_at_once(tmp_path, policy, recipe, message):
    sites = Sites(tmp_path, TABLES, policy)
    with pytest.raises(Refused, match=message):
        sites.fit(recipe)
    assert len(sites.replies) == len(TABLES)


@pytest.mark.parametrize(
    ("stronger", "weaker"),
    [
        (Masking(), Plain()),
        (Masking(), Masking(threshold=3)),
        (Masking(threshold=4), Masking(threshold=3)),
        (Masking(), Masking(neighbours=4)),
        (Committee(4), Committee(3)),
        (Committee(), Committee(threshold=3)),
        (DP(1, over=Committee(4)), Committee()),
        (BFV(), BFV(threshold=3)),
        (Paillier(4096), Paillier(3072)),
        (Paillier(), Paillier(threshold=3)),
        (DP(9, bounds=(0, 1)), Masking()),
        (DP(0.5, bounds={0: (0, 1), "a": "private"}, categories={"b": ["x", np.nan]}), DP(1)),
        (DP(1, 1e-9), DP(1)),
        (DP(1, colluders=2), DP(1)),
        (DP(1), DP(1, over=Masking(threshold=3))),
    ],
)
def test_a_policy_is_a_minimum(stronger, weaker):
    assert settings_of(MinimumPolicy([weaker]).choose("a", settings_of(stronger))) == settings_of(
        stronger
    )
    with pytest.raises(Refused):
        MinimumPolicy([stronger]).choose("a", settings_of(weaker))


@pytest.mark.parametrize(
    "pair",
    [
        (Masking(), Paillier()),
        (Masking(), Committee()),
        (BFV(), Paillier()),
        (DP(1), DP(1, over=Plain())),
        (DP(1, over=Plain()), Masking()),
    ],
)
def test_mechanisms_with_different_assumptions_do_not_stand_in_for_each_other(pair):
    for run, minimum in (pair, pair[::-1]):
        with pytest.raises(Refused):
            MinimumPolicy([minimum]).choose("a", settings_of(run))


@pytest.mark.parametrize("name", ["Own", None])
@pytest.mark.parametrize("base", [Plain, Masking, Paillier, DP])
def test_a_subclass_and_its_base_do_not_stand_in_for_each_other(base, name):
    # A subclass may even have its base's name, and so its settings.
    options = {"epsilon": 1} if base is DP else {}
    own, usual = type(name or base.__name__, (base,), {})(**options), base(**options)
    stronger = DP(0.5) if base is DP else DP(0.5, over=usual)
    cases = [(own, stronger), *([(own, usual), (usual, own)] if name else [])]
    if base is not DP:
        cases.append((DP(1, over=own), stronger))
    for least, run in cases:
        with pytest.raises(Refused):
            MinimumPolicy([least]).choose("a", settings_of(run))
    for least in (own, usual):
        policy = MinimumPolicy([least])
        assert policy.choose("a", settings_of(least if name else own)) is least
        assert policy.trusts_noise_of(least) == (base is DP)


def test_a_mechanism_of_ones_own_may_say_what_it_admits():
    class Own(Masking):
        def admits(self, run):
            return run.noisy

    assert MinimumPolicy([Own()]).choose("a", settings_of(DP(1))) == DP(1)


@pytest.mark.parametrize("wanted", ["", "3", "{}", '{"mechanism": "os:system"}', "[" * 10**5])
def test_settings_that_name_no_mechanism_are_refused(wanted):
    with pytest.raises(Refused):
        MinimumPolicy([Plain()]).choose("a", wanted)


def test_the_budget_is_spent_across_runs(tmp_path):
    sites = Sites(tmp_path, TABLES, NOISE)
    for spent in (0.5, 1.0):
        sites.fit("budget_share = 0.5\n" + NOISY_SCALE)
        with open_records(sites.path("a", "records.sqlite")) as records:
            assert DP(1).spent(records) == pytest.approx(spent * DP(1).rho)
    with pytest.raises(BudgetExceeded):
        sites.fit(NOISY_SCALE)


def test_under_dp_faulty_cells_change_nothing_that_the_server_sees(tmp_path, caplog):
    recipe = NOISY_SCALE + '[[steps]]\nuse = "OneHotEncoder"\ncolumns = "text"\n'
    recipe += 'handle_unknown = "error"\n'
    faulty = "age,ward,y\n1,x,0\nsecret,unheard of,1\ninf,7,1\nTotal,,\n"
    lengths = []
    for label, table in (("clean", TABLES["a"]), ("faulty", faulty)):
        (tmp_path / label).mkdir()
        sites = Sites(tmp_path / label, {"a": table, "b": TABLES["a"]}, NOISE)
        sites.path("a", "transformed.csv").write_text("from an earlier fit")
        sites.fit(recipe)
        lengths.append([len(reply) for reply in sites.replies])
        assert fedps.load(sites.path("a", "fitted.json"))
        assert sites.path("a", "transformed.csv").exists() == (label == "clean")
    assert lengths[0] == lengths[1]
    assert "secret" in caplog.text and "unheard of" in caplog.text


def test_a_stray_quote_costs_one_line_under_dp_and_is_refused_under_masking(tmp_path, caplog):
    table = 'age,ward,y\n50,"see notes\n' + "10,x,0\n" * 900 + '10,"y",1\n'
    both = '[[privacy]]\nmechanism = "masking"\n[[privacy]]\nmechanism = "dp"\nepsilon = 1e6\n'
    sites = Sites(tmp_path, {"a": table, "b": TABLES["a"]}, both)
    with pytest.raises(Refused, match="its own log"):
        sites.fit(SCALE + '[read]\ntext = ["ward"]')
    assert "line 2 to line 903" in caplog.text
    result = sites.fit(NOISY_SCALE.replace("1.0", "1e6"))
    assert result.fitted[0].named_transformers_["chosen"].mean_ == pytest.approx([10], abs=0.5)
    assert len(pd.read_csv(sites.path("a", "transformed.csv"))) == 901
    assert "line 2 is left out" in caplog.text


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "tsv", "json", "xlsx"])
@pytest.mark.parametrize(
    ("labels", "read", "expected"),
    [
        (["01", "1", "1.0"], "", ["01", "1", "1.0"]),
        (["=1+1", "'@x", "NA"], "", ["=1+1", "'@x", "NA"]),
        (["0", "1", "0"], "", [0, 1, 0]),
        (["0", "1", "0"], 'text = ["y"]', ["0", "1", "0"]),
    ],
)
def test_a_site_reads_its_rows_back_as_written(tmp_path, suffix, labels, read, expected):
    table = "age,code,y\n" + "".join(f"{i},00{i},{y}\n" for i, y in enumerate(labels))
    settings = f'transformed = "out.{suffix}"\n[read]\ntext = ["code"]'
    sites = Sites(tmp_path, {"a": table, "b": "age,code,y\n"}, settings)
    sites.fit(SCALE.replace("Standard", "MinMax") + f"[read]\n{read}")
    configs = [read_config(sites.path(name, "site.toml")) for name in "ab"]
    rows, none = (read_transformed(Path(c.transformed), Path(c.fitted)) for c in configs)
    assert rows.to_dict("list") == {
        "age": [0, 0.5, 1],
        "code": ["000", "001", "002"],
        "y": expected,
    }
    assert list(none) == list(rows) and not len(none)


def test_records_are_kept_although_the_work_fails_and_runs_take_turns(tmp_path):
    def spend(_):
        with pytest.raises(ZeroDivisionError), open_records(tmp_path / "records") as records:
            records["spent"] = records.get("spent", b"") + b"x"
            raise ZeroDivisionError

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(spend, range(20)))
    with open_records(tmp_path / "records") as records:
        assert records == {"spent": b"x" * 20}


def test_version_1_of_the_records_opens_and_damage_is_never_read_as_unspent(tmp_path):
    path = Path(shutil.copy(FIXTURES / "records-v1.sqlite", tmp_path))
    with open_records(path) as records:
        assert DP(1).spent(records) == 1 / 64
    whole = path.read_bytes()
    # SQLite keeps the version at offset 60.
    for damaged in (whole[: len(whole) // 2], b"text" * 99, whole[:63] + b"\2" + whole[64:]):
        path.write_bytes(damaged)
        with pytest.raises(Refused, match="records"), open_records(path):
            pass


def test_version_1_of_the_site_file():
    config = read_config(FIXTURES / "site-v1.toml")
    assert config.policy().mechanisms == [Masking(), Paillier(2048)]
    assert (config.name, config.min_clients, config.read) == ("north", 3, {"sep": ";"})
    assert Path(config.transformed) == FIXTURES.resolve() / "out" / "rows.parquet"


def test_a_site_file_cannot_overwrite_its_data(tmp_path):
    (tmp_path / "site.toml").write_text('name = "a"\ndata = "transformed.csv"')
    with pytest.raises(ValueError, match="different files"):
        read_config(tmp_path / "site.toml")
