"""Every public name is documented, and the examples of those that `fedps` exports run."""

import doctest
import importlib
import inspect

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
        signature = inspect.signature(value)
        names = set(signature.parameters) - {"self", "cls", "hooks"}
        assert [name for name in names if name not in text.partition("Parameters")[2]] == []
        assert "Returns" in text or signature.return_annotation is None


@pytest.mark.parametrize("name", [*fedps.__all__, "from_config", "secure_sum"])
def test_an_export_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = getattr(fedps if name in fedps.__all__ else privacy, name).__doc__
    example = doctest.DocTestParser().get_doctest(
        text, {"__name__": f"example_{name}"}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed
