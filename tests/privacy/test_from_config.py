import pytest

from privacy import DifferentialPrivacy, Masking, Paillier, Plain, from_config


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({}, Masking()),
        ("plain", Plain()),
        ({"threshold": 3, "neighbours": 4}, Masking(3, 4)),
        ({"mechanism": "paillier", "key_bits": 2048}, Paillier(2048)),
        ({"mechanism": "privacy.plain:Plain", "threshold": 2}, Plain(2)),
        ({"mechanism": "dp", "epsilon": 1, "over": "plain"}, DifferentialPrivacy(1, over=Plain())),
        (
            {"mechanism": "dp", "epsilon": 1, "bounds": [0, 5], "over": {"threshold": 3}},
            DifferentialPrivacy(1, bounds=(0, 5), over=Masking(3)),
        ),
    ],
)
def test_a_table_gives_its_mechanism(table, expected):
    before = repr(table)
    assert from_config(table) == expected
    assert repr(table) == before


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"mechanism": "masks"}, "'masks'.*plain, masking, paillier, dp"),
        ({"mechanism": ["plain"]}, "plain, masking"),
        ({"treshold": 3}, "'treshold'.*threshold, neighbours"),
        ({"threshold": "many"}, "threshold.*'many'"),
        ({"mechanism": "dp"}, "missing.*epsilon"),
        ({"mechanism": "dp", "epsilon": 1, "over": "masks"}, "'masks'.*plain"),
        ({"mechanism": "dp", "epsilon": 1, "over": 3}, "not 3.*plain"),
        ({"mechanism": "no_such_module:Thing"}, "cannot load.*no_such_module"),
        ({"mechanism": "privacy:Nothing"}, "cannot load.*Nothing"),
        ({"mechanism": "privacy:Block"}, "subclass of privacy.Mechanism"),
        ({"mechanism": "privacy:Mechanism"}, "subclass of privacy.Mechanism"),
    ],
)
def test_a_wrong_key_or_value_is_named(table, message):
    with pytest.raises(ValueError, match=message):
        from_config(table)
