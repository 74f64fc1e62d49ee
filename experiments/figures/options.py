"""What a user may set for each figure."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from matplotlib.figure import Figure
from matplotlib.text import Text
from msgspec import Meta, Struct

from fedps.csvfiles.tables import naming
from fedps.storage.settings import as_struct

from ..config import choose
from . import style

_Inches = Annotated[float, Meta(ge=1, le=50)]
_End = Annotated[float, Meta(ge=-1e300, le=1e300)]


class Options(Struct, frozen=True):
    """`xlim` has two numbers, or two for each column of panels; `ylim` likewise for each row.

    `labels` replaces any title, axis label or legend entry that has exactly that text.
    """

    size: tuple[_Inches, _Inches] | None = None
    font_size: Annotated[float, Meta(ge=4, le=40)] = 10.0
    xlim: tuple[_End, ...] = ()
    ylim: tuple[_End, ...] = ()
    labels: dict[str, str] = {}
    metric: str | None = None
    band: Literal["range", "ci", "none"] = "range"


def options_of(plot: Mapping[str, Any], kind: str, metrics: Collection[str] = ()) -> Options:
    """The options under `kind` in a config's [plot] table."""
    with naming(f"[plot.{kind}]"):
        table = plot.get(kind, {})
        if not isinstance(table, Mapping):
            raise ValueError("it must be a table of options")
        options = as_struct(table, Options)
        if options.metric is not None:
            choose("metric", options.metric, metrics)
        for name, ends in (("xlim", options.xlim), ("ylim", options.ylim)):
            if len(ends) % 2 or any(a == b for a, b in zip(ends[::2], ends[1::2], strict=True)):
                raise ValueError(f"{name} needs pairs of two different numbers, such as [0.7, 0.9]")
    return options


def apply(options: Options, figure: Figure) -> Figure:
    for axes in figure.axes:
        place = axes.get_subplotspec()
        assert place is not None
        for axis, ends, span in (
            ("x", options.xlim, place.colspan),
            ("y", options.ylim, place.rowspan),
        ):
            own = ends[2 * span.start : 2 * span.start + 2]
            # A single pair is also for the panels that measure the same as the first.
            if len(ends) == 2 and _quantity(axes, axis) == _quantity(figure.axes[0], axis):
                axes.set(**{f"{axis}lim": ends})
            elif len(ends) > 2 and own:
                axes.set(**{f"{axis}lim": own})
    if options.size:
        figure.set_size_inches(options.size)
    if figure.legends and (options.size or options.labels):
        style.legend_below(figure, figure.legends.pop().get_title().get_text(), options.labels)
    for text in figure.findobj(Text):
        text.set_text(options.labels.get(text.get_text(), text.get_text()))
    return figure


def _quantity(axes: Any, axis: str) -> str:
    """The label of an axis, which may stand at another panel that shares it."""
    siblings = getattr(axes, f"get_shared_{axis}_axes")().get_siblings(axes)
    return max(getattr(each, f"get_{axis}label")() for each in siblings)
