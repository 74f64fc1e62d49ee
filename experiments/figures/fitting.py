"""Fit a figure into a given size, down to one column of a paper."""

import textwrap
from itertools import pairwise

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

# In inches.
NARROW = 4.5
_LEAST_PANEL_WIDTH, _LEAST_PANEL_HEIGHT = 1.9, 1.2
_PANEL_HEIGHT, _PAGE_HEIGHT = 1.45, 9.0
# The mean width of a letter, as a share of the font's size.
_LETTER_WIDTH = 0.56


def resize(figure: Figure, width: float, height: float | None) -> None:
    """Panels that would be too narrow go below each other. Without `height`, it follows."""
    rows, columns = _geometry(figure)
    scale = rcParams["font.size"] / 10
    own_height = figure.get_figheight() * scale
    stacked_height = len(figure.axes) * max(_PANEL_HEIGHT, 0.5 * own_height / rows)
    if height is None:
        has_room = stacked_height <= _PAGE_HEIGHT
    else:
        has_room = height >= _LEAST_PANEL_HEIGHT * (len(figure.axes) + 0.5)
    if columns > 1 and width / columns < _LEAST_PANEL_WIDTH and has_room:
        _stack(figure)
        own_height = stacked_height + 0.4
    figure.set_size_inches(width, height or own_height)
    for axes in figure.axes:
        # Otherwise the number of ticks follows the font that is in force when the user saves it.
        axes.tick_params(labelsize=rcParams["font.size"])
    if width < NARROW:
        _thin_marks(figure, scale)


def make_room_for_legend(figure: Figure) -> None:
    """A narrow legend is long, and must not take its height from the panels."""
    for legend in figure.legends:
        inches = legend.get_window_extent().height / figure.dpi
        figure.set_figheight(figure.get_figheight() + max(inches - 0.4, 0))


def wrap_text(figure: Figure) -> None:
    """Break titles and labels that are longer than their panel, and turn ticks that collide."""
    width, (rows, columns) = figure.get_figwidth(), _geometry(figure)
    for text in figure.texts:
        _wrap(text, width - 0.1)
    # Long text would squeeze the panels, so a rough wrap comes before they are measured.
    for axes in figure.axes:
        _wrap_panel(axes, (width - 0.5) / columns, figure.get_figheight() / rows)
        if width < NARROW:
            _wrap_ticks(axes, width / 3)
    figure.draw_without_rendering()
    for axes in figure.axes:
        box = axes.get_window_extent()
        _wrap_panel(axes, box.width / figure.dpi + 0.1, box.height / figure.dpi + 0.2)
        if _ticks_collide(axes):
            axes.tick_params(axis="x", labelrotation=90)


def wrapped(text: str, inches: float, font_size: float) -> str:
    letters = max(int(inches * 72 / (_LETTER_WIDTH * font_size)), 8)
    lines = text.split("\n")
    if all(len(line) <= letters for line in lines):
        return text
    return "\n".join(textwrap.fill(line, letters, break_long_words=False) for line in lines)


def quantity(axes: Axes, axis: str) -> str:
    """The label of an axis, which may stand at another panel that shares it."""
    if axis == "x":
        return axes.get_xlabel() or max(
            each.get_xlabel() for each in axes.get_shared_x_axes().get_siblings(axes)
        )
    return axes.get_ylabel() or max(
        each.get_ylabel() for each in axes.get_shared_y_axes().get_siblings(axes)
    )


def _geometry(figure: Figure) -> tuple[int, int]:
    grid = figure.axes[0].get_gridspec()
    assert grid is not None
    return grid.get_geometry()


def _stack(figure: Figure) -> None:
    panels, (_, columns) = figure.axes, _geometry(figure)
    titled = [axes for axes in panels if axes.get_title()]
    if titled == panels[:columns]:
        # Each title stands for its whole column, which therefore stays together.
        panels = [axes for column in range(columns) for axes in panels[column::columns]]
    grid = figure.add_gridspec(len(panels), 1)
    for place, axes in enumerate(panels):
        axes.set_subplotspec(grid[place])
        axes.set(xlabel=quantity(axes, "x"), ylabel=quantity(axes, "y"))
        axes.tick_params(labelleft=True, labelbottom=True)


def _thin_marks(figure: Figure, scale: float) -> None:
    for axes in figure.axes:
        for line in axes.lines:
            line.set_linewidth(scale * line.get_linewidth())
            line.set_markersize(scale * line.get_markersize())
            line.set_markeredgewidth(scale * line.get_markeredgewidth())


def _wrap_panel(axes: Axes, width: float, height: float) -> None:
    for text, inches in (
        (axes.title, width),
        (axes.xaxis.label, width),
        (axes.yaxis.label, height),
    ):
        text.set_text(text.get_text().replace("\n", " "))
        _wrap(text, inches)


def _wrap(text: Text, inches: float) -> None:
    text.set_text(wrapped(text.get_text(), inches, float(text.get_fontsize())))


def _wrap_ticks(axes: Axes, inches: float) -> None:
    names = [label.get_text() for label in axes.get_yticklabels()]
    broken = [wrapped(name, inches, rcParams["font.size"]) for name in names]
    if broken != names:
        axes.set_yticks(axes.get_yticks(), broken)


def _ticks_collide(axes: Axes) -> bool:
    low, high = sorted(axes.get_xlim())
    shown = [each for each in axes.get_xticklabels() if low <= each.get_position()[0] <= high]
    boxes = sorted((each.get_window_extent() for each in shown), key=lambda box: box.x0)
    return any(left.x1 + 2 > right.x0 for left, right in pairwise(boxes))
