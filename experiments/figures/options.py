"""What a user may set for each figure."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure
from matplotlib.text import Text
from msgspec import Meta, Struct

from fedps.csvfiles.tables import naming
from fedps.storage.settings import as_struct

from ..config import choose
from . import fitting, style

_Inches = Annotated[float, Meta(ge=1, le=50)]
_End = Annotated[float, Meta(ge=-1e300, le=1e300)]


TRAFFIC = {
    "total_bytes": "Traffic of all parties, preprocessing included",
    "bytes_up": "Upload of all parties, preprocessing included",
    "bytes_down": "Download of all parties, preprocessing included",
    "train_bytes": "Training traffic, all parties",
    "train_bytes_up": "Training upload, all parties",
}


class Options(Struct, frozen=True):
    """`xlim` has two numbers, or two for each column of panels; `ylim` likewise for each row.

    `labels` replaces any title, axis label or legend entry that has exactly that text, and
    `colours` is keyed by a curve's own name. `target` and `columns` are for the table.
    """

    size: tuple[_Inches, _Inches] | None = None
    width: _Inches | None = None
    font_size: Annotated[float, Meta(ge=4, le=40)] | None = None
    xlim: tuple[_End, ...] = ()
    ylim: tuple[_End, ...] = ()
    labels: dict[str, str] = {}
    metric: str | None = None
    band: Literal["range", "ci", "none"] = "range"
    colours: dict[str, str] = {}
    traffic: str | None = None
    target: _End | None = None
    columns: tuple[str, ...] = ()

    @property
    def inches(self) -> float | None:
        """The figure's width, if it is set."""
        return self.width or (self.size[0] if self.size else None)

    @property
    def points(self) -> float:
        """The font's size."""
        if self.font_size:
            return self.font_size
        return 7.0 if self.inches and self.inches < fitting.NARROW else 10.0


def options_of(plot: Mapping[str, Any], kind: str, metrics: Collection[str] = ()) -> Options:
    """The options under `kind` in a config's [plot] table."""
    with naming(f"[plot.{kind}]"):
        table = plot.get(kind, {})
        if not isinstance(table, Mapping):
            raise ValueError("it must be a table of options")
        options = as_struct(table, Options)
        if options.metric is not None:
            choose("metric", options.metric, metrics)
        if options.traffic is not None:
            choose("traffic", options.traffic, TRAFFIC)
        for colour in options.colours.values():
            if not is_color_like(colour):
                raise ValueError(f'{colour!r} is not a colour, such as "red" or "#0072B2"')
        for name, ends in (("xlim", options.xlim), ("ylim", options.ylim)):
            if len(ends) % 2 or any(a == b for a, b in zip(ends[::2], ends[1::2], strict=True)):
                raise ValueError(f"{name} needs pairs of two different numbers, such as [0.7, 0.9]")
    return options


def apply(options: Options, figure: Figure) -> Figure:
    for axes in figure.axes:
        _limit(options, axes, figure.axes[0])
    for text in figure.findobj(Text):
        text.set_text(options.labels.get(text.get_text(), text.get_text()))
    height = options.size[1] if options.size else None
    if options.inches:
        fitting.resize(figure, options.inches, height)
    if figure.legends and (options.inches or options.labels):
        note = figure.legends.pop().get_title().get_text()
        style.legend_below(figure, note, options.labels)
    if options.inches:
        if height is None:
            fitting.make_room_for_legend(figure)
        fitting.wrap_text(figure)
    return figure


def _limit(options: Options, axes: Axes, first: Axes) -> None:
    place = axes.get_subplotspec()
    assert place is not None
    limits = ("x", options.xlim, place.colspan.start), ("y", options.ylim, place.rowspan.start)
    for axis, ends, position in limits:
        pair: tuple[float, ...]
        if len(ends) == 2:
            # A single pair is for all panels that measure the same as the first.
            is_alike = fitting.quantity(axes, axis) == fitting.quantity(first, axis)
            pair = ends if is_alike else ()
        else:
            pair = ends[2 * position : 2 * position + 2]
        if pair:
            axes.set(**{f"{axis}lim": pair})
