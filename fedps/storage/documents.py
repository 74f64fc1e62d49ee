"""Estimators as versioned JSON that holds no code.

An estimator is its class's name, the options that differ from the defaults, and what it learned.
A function is only named, with its place in the recipe. The reader supplies its own copy, or else
takes the one in `FUNCTIONS`. Any other function with one of those names is marked as "own".
"""

import inspect
import os
from collections.abc import Mapping
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector
from sklearn.pipeline import Pipeline

from fedps.registry import declaration_named, declaration_of, is_fitted, is_passive
from fedps.sklearn_compat.kept_names import keep_names
from fedps.sklearn_compat.private import own_output, set_own_output
from fedps.storage import values
from fedps.storage.files import write_atomically
from fedps.storage.functions import FUNCTIONS

FORMAT = "fedps-fitted"
VERSION = 1
MAX_FILE_BYTES = 2**29


class UnknownClass(ValueError):
    """A document names a class of estimator that no imported module has declared."""


def save(fitted: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as JSON that every supported scikit-learn can load.

    Parameters
    ----------
    fitted : estimator
        What `Federation.fit` gave.
    path : str or Path
        The file to write. It is replaced whole or not at all.

    Raises
    ------
    ValueError
        If the estimator is not fitted or is a `LocalFit`, or the folder does not exist.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0]])]
    >>> fedps.save(fedps.Federation(parts).fit(StandardScaler()), "scaler.json")
    """
    if not isinstance(fitted, BaseEstimator):
        raise ValueError(
            f"cannot save a {type(fitted).__name__}: only a fitted scikit-learn estimator has "
            f"public state. A LocalFit stays with the clients."
        )
    if not is_fitted(fitted):
        raise ValueError(f"this {type(fitted).__name__} is not fitted. Save the result of fit().")
    write_atomically(path, dumps(fitted))


def load(path: str | os.PathLike[str], recipe: Any = None) -> Any:
    """Read a fitted estimator that `save` or `fedps fit` wrote. It runs no code from the file.

    Parameters
    ----------
    path : str or Path
        The file.
    recipe : estimator, optional
        If it uses functions of your own, the unfitted estimator that holds them.

    Returns
    -------
    estimator
        A real, fitted scikit-learn estimator.

    Raises
    ------
    ValueError
        If the file is damaged or too large, or needs a function or option that is missing.
    OSError
        If it cannot be read.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0]])]
    >>> fedps.save(fedps.Federation(parts).fit(StandardScaler()), "scaler.json")
    >>> fedps.load("scaler.json").mean_
    array([4.])
    """
    try:
        return loads(read_document(path), code_in(recipe))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def read_document(path: str | os.PathLike[str]) -> bytes:
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
    return Path(path).read_text(encoding="utf-8-sig").encode()


def dumps(estimator: Any, path: str = "", packs: bool = False) -> bytes:
    """`path` is the estimator's place in the whole recipe.

    If it `packs`, large arrays go in base64. That is for messages: files stay readable.
    """
    node = _Writer(packs).value(estimator, path)
    return msgspec.json.encode({"format": FORMAT, "version": VERSION, "estimator": node})


def loads(document: bytes, code: Mapping[str, Any]) -> Any:
    node = _estimator_node(document)
    try:
        return _Reader(code).estimator(node)
    except ValueError:
        raise
    except Exception as error:
        # Building runs scikit-learn on whatever the document says, so any error can come back.
        raise ValueError(f"the content is damaged ({type(error).__name__}: {error})") from error


def code_in(recipe: Any) -> dict[str, Any]:
    """The functions and other objects that a recipe holds and a file cannot, by place."""
    writer = _Writer()
    writer.value(recipe, "")
    return writer.code


def difference(recipe: Any, document: bytes) -> str | None:
    """The first way in which a recipe differs from the one in a document."""
    own = dumps(recipe)
    if own == document:
        return None
    return _difference(_estimator_node(own), _estimator_node(document), type(recipe).__name__)


def _difference(own: Any, other: Any, place: str) -> str | None:
    if own == other:
        return None
    pairs = []
    if isinstance(own, dict) and isinstance(other, dict):
        for key in {**own, **other}:
            inside = place if key in ("options", "items", "class") else f"{place}.{key}"
            pairs.append((own.get(key, "the default"), other.get(key, "the default"), inside))
    elif isinstance(own, list) and isinstance(other, list) and len(own) == len(other):
        pairs = [(a, b, f"{place}[{i}]") for i, (a, b) in enumerate(zip(own, other, strict=True))]
    for pair in pairs:
        if found := _difference(*pair):
            return found
    return f"{place} is {own!s:.100} here, and {other!s:.100} at the server"


def _estimator_node(document: bytes) -> Any:
    try:
        content = msgspec.json.decode(document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError("it is not a fitted estimator saved by FedPS")
    if content.get("version") != VERSION:
        raise ValueError(
            f"its format version is {content.get('version')!r:.20}, and this release reads "
            f"{VERSION}. Upgrade FedPS."
        )
    return content.get("estimator")


def join(path: str, name: str) -> str:
    """A place in a recipe, spelled as scikit-learn spells nested parameters."""
    return f"{path}__{name}" if path else name


def _name_of(code: Any) -> str:
    return getattr(code, "__name__", type(code).__name__)


class _Writer:
    def __init__(self, packs: bool = False) -> None:
        self.code: dict[str, Any] = {}
        self._packs = packs

    def value(self, value: Any, path: str) -> Any:
        if isinstance(value, BaseEstimator):
            return self._estimator(value, path)
        if isinstance(value, make_column_selector):
            options = [value.pattern, value.dtype_include, value.dtype_exclude]
            return {"type": "selector", "items": self.value(options, path)}
        try:
            return values.encode(value, partial(self.value, path=path))
        except values.NotData:
            return self._reference(value, path)

    def _reference(self, value: Any, path: str) -> dict[str, Any]:
        """The name and place of an object that the reader must supply."""
        if self.code.setdefault(path, value) is not value:
            raise ValueError(f"{path} holds several objects that are not data") from None
        name = _name_of(value)
        node: dict[str, Any] = {"type": "code", "place": path, "name": name}
        if name in FUNCTIONS and FUNCTIONS[name] is not value:
            node["own"] = True
        return node

    def _estimator(self, estimator: Any, path: str) -> dict[str, Any]:
        declaration = declaration_of(estimator)
        defaults = _defaults(declaration.estimator)
        options = {}
        for name, value in estimator.get_params(deep=False).items():
            if name == declaration.parts:
                options[name] = [self._named_step(step, path) for step in value]
                continue
            node = self.value(value, join(path, name))
            if name not in defaults or node != defaults[name]:
                options[name] = node
        described = {"type": "estimator", "class": declaration.name, "options": options}
        if (output := own_output(estimator)) is not None:
            described["output"] = output
        if any(name.endswith("_") for name in vars(estimator)):
            described["fitted"] = {
                name: self._learned(value, path if name == "branches" else join(path, name))
                for name, value in sorted(declaration.extract(estimator).items())
            }
        return described

    def _named_step(self, step: Any, path: str) -> Any:
        name, estimator, *columns = step
        place = join(path, name)
        items = [name, self.value(estimator, place)]
        items += [self.value(selector, join(place, "[columns]")) for selector in columns]
        return {"type": "tuple", "items": items}

    def _learned(self, value: Any, path: str) -> Any:
        if isinstance(value, BaseEstimator):
            return self._estimator(value, path)
        if isinstance(value, dict) and any(isinstance(v, BaseEstimator) for v in value.values()):
            items = [[name, self._learned(v, join(path, name))] for name, v in value.items()]
            return {"type": "dict", "items": items}
        if self._packs and values.is_large_array(value):
            return values.packed(value)
        return values.encode(value, partial(self._learned, path=path))


@cache
def _parameters(kind: type) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(kind).parameters


@cache
def _defaults(kind: type) -> dict[str, Any]:
    parameters = _parameters(kind).values()
    return {p.name: _Writer().value(p.default, "") for p in parameters if p.default is not p.empty}


class _Reader:
    def __init__(self, code: Mapping[str, Any]) -> None:
        self._code = code

    def value(self, node: Any) -> Any:
        match node:
            case {"type": "estimator"}:
                return self.estimator(node)
            case {"type": "selector", "items": items}:
                pattern, include, exclude = self.value(items)
                return make_column_selector(pattern, dtype_include=include, dtype_exclude=exclude)
            case {"type": "code", "place": str(place), "name": str(name)}:
                return self._function(place, name, is_own="own" in node)
        return values.decode(node, self.value)

    def estimator(self, node: Any) -> Any:
        try:
            declaration = declaration_named(node["class"])
        except ValueError as error:
            raise UnknownClass(*error.args) from None
        known = _parameters(declaration.estimator)
        options = {}
        for name, value in node["options"].items():
            if name in known:
                options[name] = self.value(value)
            elif name not in declaration.fit_only_options:
                raise ValueError(
                    f"this version of scikit-learn has no {declaration.name}({name:.60}=...)"
                )
        estimator = declaration.estimator(**options)
        set_own_output(estimator, node.get("output"))
        if "fitted" in node:
            learned = {name: self.value(value) for name, value in node["fitted"].items()}
            declaration.build(estimator, learned)
        if isinstance(estimator, Pipeline):
            for source, reader in pairwise(_active_steps(estimator)):
                keep_names(source, reader)
        return estimator

    def _function(self, place: str, name: str, is_own: bool) -> Any:
        if place not in self._code:
            if name in FUNCTIONS and not is_own:
                return FUNCTIONS[name]
            raise ValueError(
                f"it uses {name!r:.60} as {place!r:.100}, and code is never stored or sent. "
                f"Pass the unfitted estimator that holds it as the recipe."
            )
        own = self._code[place]
        own_name = _name_of(own)
        if own_name != name:
            raise ValueError(f"it uses {name!r:.60} as {place!r}, but the recipe has {own_name!r}")
        if is_own and own is FUNCTIONS.get(name):
            raise ValueError(
                f"it uses a {name!r} of your own as {place!r}, but the recipe has the library's"
            )
        return own


def _active_steps(step: Any) -> list[Any]:
    if isinstance(step, Pipeline):
        return [inner for _, outer in step.steps for inner in _active_steps(outer)]
    return [] if is_passive(step) else [step]
