"""One statistic from its two forms: the exact one, and the one under differential privacy."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from fedps.core.table import Table
from fedps.dp.measurement import MeasuredTable

Options = ParamSpec("Options")
Result = TypeVar("Result")


def statistic(
    exact: Callable[Concatenate[Table, Options], Result],
    noisy: Callable[Concatenate[MeasuredTable, Options], Result],
) -> Callable[Concatenate[Table, Options], Result]:
    """A function of any table, which takes the form that suits the table's mechanism."""

    def of(table: Table, /, *args: Options.args, **kwargs: Options.kwargs) -> Result:
        if isinstance(table, MeasuredTable):
            return noisy(table, *args, **kwargs)
        return exact(table, *args, **kwargs)

    return of
