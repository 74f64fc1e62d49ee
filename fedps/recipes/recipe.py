"""Recipe files: the steps, the privacy settings, and how to read each client's file."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

import msgspec

from fedps.core.predictions import model_in
from fedps.core.training import Training
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.columns import ColumnType
from fedps.csvfiles.names import matched
from fedps.csvfiles.options import USUAL_MARKS
from fedps.csvfiles.tables import naming
from fedps.describing.describer import Describer
from fedps.protocol.rules import rules_from
from fedps.protocol.schema import quoted
from fedps.recipes.steps import build_pipeline, declaration_for, default_pipeline
from fedps.registry import Declaration
from fedps.storage.settings import TOML_VERSION, as_struct, read_toml
from privacy import Mechanism, from_config

UNKNOWN_KEY = "it has an unknown key {key!r}. The keys are {keys}."
_TRAINING_KEYS = [option.name for option in fields(Training) if option.name != "callback"]


class Describing(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A recipe's `[describe]` table."""

    by: str | None = None
    budget_share: float | None = None


class Scoring(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A recipe's `[score]` table. With `held_out`, sites score their `test_data`."""

    metric: str = "accuracy"
    held_out: bool = False
    budget_share: float | None = None


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`read` holds read options for every file. A table in `clients` adds a path and its own."""

    version: int = TOML_VERSION
    target: str | None = None
    person: str | None = None
    keep: tuple[str, ...] = ()
    allow_row_disclosure: bool = False
    budget_share: float | None = None
    read: dict[str, Any] = {}
    steps: tuple[dict[str, Any], ...] = ()
    privacy: dict[str, Any] | str = "masking"
    clients: dict[str, dict[str, Any]] = {}
    training: dict[str, Any] = {}
    rules: dict[str, Any] = {}
    search: Literal["secure", "open"] = "secure"
    search_width: int | None = None
    columns: dict[str, Any] = {}
    describe: Describing | None = None
    fit: bool = True
    score: Scoring | None = None
    adversary: Literal["active", "passive"] | None = None
    roster: dict[str, str] = {}

    def __post_init__(self) -> None:
        # A site runs this on the server's word, so it must not look up the steps.
        ReadOptions.of(self.reading)
        rules_from(self.rules)

    @property
    def reading(self) -> dict[str, Any]:
        """The read options for every file, `[columns]` among them."""
        return merged(self.read, {"columns": self.columns})

    def reading_of(self, client: str) -> dict[str, Any]:
        if client not in self.clients:
            fault = f"the recipe has no [clients.{client:.60}]."
            if self.clients:
                fault += f" Its clients are {quoted([*self.clients])}."
            raise ValueError(fault)
        own = {k: v for k, v in self.clients[client].items() if k not in ("path", "rules")}
        return merged(self.reading, own)

    def reading_at(self, site: str) -> dict[str, Any]:
        """For a deployed site, which need not have a table in `clients`."""
        return self.reading_of(site) if site in self.clients else self.reading

    def describer(self) -> Describer:
        by = None if self.describe is None else self.describe.by
        rules = ReadOptions.of(self.reading).columns
        dates = tuple(name for name, rule in rules.items() if rule.gives_dates)
        return Describer(by, self.target or "y", keep=None, dates=dates)

    def outline(self) -> str:
        """Its settings for a report. Paths stay out, and so do maps, which may name rare values."""
        privacy = {"mechanism": self.privacy} if isinstance(self.privacy, str) else self.privacy
        tables = [self.reading, *self.clients.values()]
        settings = {
            "target": self.target,
            "person": self.person,
            "keep": self.keep,
            "drop": self.read.get("drop"),
            "[columns] for": sorted({name for own in tables for name in own.get("columns", ())}),
            "mechanism": privacy.get("mechanism", "masking"),
            "epsilon": privacy.get("epsilon"),
            **self.rules,
        }
        parts = []
        for key, value in settings.items():
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
            if text not in (None, ""):
                parts.append(f"{key}: {text}")
        return "; ".join(parts)

    def declarations(self) -> list[Declaration]:
        """The steps' declarations. This imports their modules, so a site checks those first."""
        found = [declaration_for(str(s.get("use"))) for s in self.steps if s.get("use") != "drop"]
        if stateful := [each.name for each in found if each.shows_rows]:
            raise ValueError(
                f"{stateful[0]}'s fitted state is the clients' rows, which no file may hold. Use "
                f"SimpleImputer or IterativeImputer, or fedps.Federation."
            )
        return found

    @property
    def needs_target(self) -> list[str]:
        """The names of the steps that read the target."""
        return [each.name for each in self.declarations() if each.needs_target]

    @property
    def model(self) -> Any:
        """The unfitted classifier or regressor that the steps end with, or None."""
        return model_in(build_pipeline(self.steps[-1:], text_labels=True)) if self.steps else None

    def training_settings(self) -> Training | None:
        if not self.training:
            return None
        if unknown := [key for key in self.training if key not in _TRAINING_KEYS]:
            key, keys = f"training.{unknown[0]:.60}", ", ".join(_TRAINING_KEYS)
            raise ValueError(UNKNOWN_KEY.format(key=key, keys=keys))
        if not any(each.trains for each in self.declarations()):
            raise ValueError(
                "[training] has no model to train. End the steps with MLPClassifier or "
                "LogisticRegression, or leave the table out."
            )
        return Training(**self.training)

    def has_text_labels(self, mechanism: Mechanism) -> bool:
        """Whether the target is declared to be text. "private" classes are."""
        classes = getattr(mechanism, "target_classes", None) or ()
        listed = matched(self.read.get("text", ()), [self.target or ""])
        return bool(listed) or any(isinstance(label, str) for label in classes)

    def estimator(self, mechanism: Mechanism) -> Any:
        text = self.fixed_text(mechanism)
        if not self.steps:
            return default_pipeline(text)
        # Under `min_count` rare values are unknown, and scikit-learn's default would fail on them.
        estimator = build_pipeline(
            self.steps, text, self.has_text_labels(mechanism), accept_unknown=True
        )
        readers = self.needs_target
        if readers and self.target is None:
            raise ValueError(f"{readers[0]} needs a target column. Name it with --target.")
        return estimator

    def column_names(self, mechanism: Mechanism) -> list[str]:
        """The columns that the target, the steps and DP's settings name."""
        lists = [step.get("columns") for step in self.steps]
        lists += [getattr(mechanism, key, None) for key in ("bounds", "categories")]
        named = [name for names in lists if isinstance(names, list | Mapping) for name in names]
        named += self.fixed_text(mechanism) or ()
        by = self.describer().by
        names = self.target, self.person, by, *named, *self.columns
        return [name for name in names if isinstance(name, str)]

    def fixed_text(self, mechanism: Mechanism) -> dict[str, ColumnType] | None:
        """The text columns if they are fixed beforehand, or None if the files' cells decide."""
        return self.declared_text(mechanism) if mechanism.noisy else None

    def text_columns(self, mechanism: Mechanism) -> tuple[str, ...]:
        """Those that are fixed to be text, as a job lists them."""
        names = list(self.fixed_text(mechanism) or ())
        if mechanism.noisy and self.has_text_labels(mechanism):
            names += ["y", self.target or "y"]
        return tuple(names)

    def declared_text(self, mechanism: Mechanism) -> dict[str, ColumnType]:
        """The text columns under DP, where no type may depend on the data. The rest are numbers."""
        text: dict[str, ColumnType] = {}
        categories = getattr(mechanism, "categories", None)
        if not isinstance(categories, Mapping):
            categories = {}
        for name, values in categories.items():
            if values == "private":
                text[str(name)] = "text"
            elif any(isinstance(value, str) for value in values):
                has_mark = any(mark in values for mark in USUAL_MARKS)
                text[str(name)] = "code" if has_mark else "text"
        text.update(dict.fromkeys(self.read.get("text", ()), "code"))
        return text


def read_recipe(
    path: str | os.PathLike[str], vet: Callable[[Recipe], None] | None = None
) -> Recipe:
    """`vet` may refuse it before any module that it names is imported."""
    with naming(path):
        table = read_toml(Path(path))
        recipe = as_struct(table, Recipe, UNKNOWN_KEY)
        if not table:
            warnings.warn("it is empty, so the default steps and privacy apply", stacklevel=2)
        if vet is not None:
            vet(recipe)
        from_config(recipe.privacy)
        if recipe.steps:
            build_pipeline(recipe.steps, text_labels=True)
            recipe.declarations()
        recipe.training_settings()
    return recipe


def merged(general: Mapping[str, Any], particular: Mapping[str, Any]) -> dict[str, Any]:
    """Read options in which `particular` wins, but lists of columns and their rules add up."""
    options = {**general, **particular}
    for key in ("text", "numeric", "drop", "also_missing"):
        if isinstance(particular.get(key), list | tuple):
            options[key] = [*general.get(key, ()), *particular[key]]
    shared, own = general.get("columns", {}), particular.get("columns", {})
    if isinstance(shared, Mapping) and isinstance(own, Mapping):
        rules = options["columns"] = {**shared, **own}
        for name in shared.keys() & own.keys():
            if isinstance(shared[name], Mapping) and isinstance(own[name], Mapping):
                rules[name] = {**shared[name], **own[name]}
    return options
