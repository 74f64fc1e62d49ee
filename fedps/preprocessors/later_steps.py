"""The steps of a recipe that will read a step's output."""

from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline

from fedps.core.table import Table
from fedps.registry import Declaration, children, declaration_of, is_passive, steps_in
from fedps.storage.documents import join


def later_steps(table: Table) -> list[Declaration]:
    """What is declared of the steps after the one that this table was given to."""
    declarations = map(declaration_of, _after(table.context.job.recipe, "", table.path))
    return [declaration for declaration in declarations if not declaration.parts]


def _after(step: Any, path: str, wanted: str) -> Iterator[Any]:
    has_passed = False
    for name, child in children(step).items():
        if is_passive(child):
            continue
        place = join(path, name)
        if wanted == place or wanted.startswith(join(place, "")):
            has_passed = True
            yield from _after(child, place, wanted)
        elif has_passed and isinstance(step, Pipeline):
            yield from steps_in(child)
