"""The list that other tests run under must hold every built-in exact mechanism."""

import inspect
import pkgutil
from importlib import import_module

import pytest

import privacy
from privacy import BFV, Mechanism, NoisyMechanism
from privacy.config import EXACT_NAMES, from_config
from tests.mechanisms import EXACT


def exact_classes():
    """Those defined anywhere in the package, whether or not they are exported or named."""
    for found in pkgutil.walk_packages(privacy.__path__, "privacy."):
        for _, kind in inspect.getmembers(import_module(found.name), inspect.isclass):
            is_exact = issubclass(kind, Mechanism) and not issubclass(kind, NoisyMechanism)
            if is_exact and kind.__module__ == found.name and not inspect.isabstract(kind):
                yield pytest.param(kind, marks=pytest.mark.tenseal if kind is BFV else ())


@pytest.mark.parametrize("kind", list(exact_classes()))
def test_every_exact_mechanism_is_listed_under_its_name(kind):
    (name,) = (name for name in EXACT_NAMES if type(from_config(name)) is kind)
    assert isinstance(EXACT[name], kind)


def test_the_search_finds_every_mechanism_that_has_a_name():
    assert len(list(exact_classes())) == len(EXACT_NAMES)
