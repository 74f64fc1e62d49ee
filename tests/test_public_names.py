"""Every public name is documented, and the examples of those that `fedps` exports run."""

import doctest
import importlib
import inspect
import re

import pytest

import fedps
import privacy

MODULES = [
    "fedps",
    "privacy",
    "privacy.testing",
    "privacy.channels",
    "fedps.csvfiles",
    "fedps.transcripts",
]


def public_callables():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            if inspect.isclass(value := getattr(module, name)) or inspect.isfunction(value):
                yield value
                members = vars(value).items() if inspect.isclass(value) else ()
                yield from (m for n, m in members if inspect.isfunction(m) and n[0] != "_")


@pytest.mark.parametrize(
    "value", dict.fromkeys(public_callables()), ids=lambda value: value.__qualname__
)
def test_a_public_name_explains_its_parameters_and_result(value):
    text = inspect.getdoc(value) if inspect.isclass(value) else value.__doc__
    if text is None and "." in value.__qualname__:
        # A method that overrides another keeps its documentation.
        owner, name = value.__qualname__.split(".")
        text = inspect.getdoc(getattr(getattr(inspect.getmodule(value), owner), name))
    assert text
    if inspect.isfunction(value):
        assert unexplained(value, text) == set()


def unexplained(function, text):
    """The parameters that have no entry of their own in a NumPy docstring, and "Returns"."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}$", inspect.cleandoc(text), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    entries = re.findall(r"^[\w*][\w*, ]*(?=:|$)", sections.get("Parameters", ""), re.MULTILINE)
    signature = inspect.signature(function)
    missing = set(signature.parameters) - {"self", "cls", "hooks"}
    missing -= {name.strip(" *") for entry in entries for name in entry.split(",")}
    if signature.return_annotation is not None and not sections.get("Returns", "").strip():
        missing.add("Returns")
    return missing


def test_a_name_in_prose_or_inside_another_name_is_no_explanation():
    def fit(X, y, weight, seed) -> int:
        """Returns a count.

        Parameters
        ----------
        X, sample_weight : array
            Any rows, and
            y

        Raises
        ------
        seed : ValueError
        """

    assert unexplained(fit, fit.__doc__) == {"y", "weight", "seed", "Returns"}


@pytest.mark.parametrize("name", [*fedps.__all__, "from_config", "secure_sum"])
def test_an_export_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = getattr(fedps if name in fedps.__all__ else privacy, name).__doc__
    example = doctest.DocTestParser().get_doctest(
        text, {"__name__": f"example_{name}"}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed
