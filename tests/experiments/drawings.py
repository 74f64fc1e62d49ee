"""What a figure shows: its words, and its marks in the data's own coordinates.

Pixels, limits and automatic ticks are left out, since they change with Matplotlib's version.
After redrawing the committed figures on purpose, look at them, and record them again with
`python -m tests.experiments.drawings`.
"""

import json
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.ticker import FixedLocator

from fedps_experiments import figures
from fedps_experiments.results import ResultFolder

COMMITTED = Path(__file__).parents[2] / "paper_figures"
RECORD = Path(__file__).with_suffix(".json")


def contents(page):
    """A table's text, or for each thing in a figure a description and its numbers."""
    if isinstance(page, str):
        return page
    texts = [text.get_text() for text in page.texts]
    for legend in page.legends:
        texts += [text.get_text() for text in (legend.get_title(), *legend.get_texts())]
    found = [[f"figure: {' | '.join(texts)}"]]
    for axes in page.axes:
        if axes.get_visible():
            found += _panel(axes)
    return found


def _panel(axes):
    yield [f"panel: {' | '.join(map(axes.get_title, ('left', 'center', 'right')))}"]
    for axis in (axes.xaxis, axes.yaxis):
        name = f"{axis.axis_name}: {axis.get_label_text()}, {axis.get_scale()}"
        if isinstance(axis.get_major_locator(), FixedLocator):
            ticks = axis.get_majorticklocs()
            labels = axis.get_major_formatter().format_ticks(ticks)
            yield [f"{name}, {' | '.join(labels)}", *map(float, ticks)]
        else:
            yield [name]
    for line in axes.lines:
        label = "" if line.get_label().startswith("_child") else line.get_label()
        look = f"{to_hex(line.get_color())} {line.get_linestyle()} {line.get_marker()}"
        yield [f"line: {label} {look}", *_summary(line.get_xydata())]
    for collection in axes.collections:
        points = [np.empty((0, 2)), *(path.vertices for path in collection.get_paths())]
        if isinstance(collection, LineCollection):
            yield ["segments", *_summary(np.concatenate(points))]
        else:
            # Where an outline starts and how it closes is Matplotlib's choice.
            yield ["band", *_summary(np.unique(np.concatenate(points).round(9), axis=0))]
    for patch in axes.patches:
        corners = patch.get_patch_transform().transform(patch.get_path().vertices)
        colour = to_hex(patch.get_facecolor())
        yield [f"bar: {colour}", *corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()]
    for text in axes.texts:
        yield [f"text: {text.get_text()}"]


def _summary(points):
    """The count and two means for each coordinate, of which the second depends on the order."""
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return [0]
    weighted = np.average(points, axis=0, weights=np.arange(1, len(points) + 1))
    return [len(points), *points.mean(axis=0).tolist(), *weighted.tolist()]


def assert_as_committed(folder, pages):
    recorded = json.loads(RECORD.read_text("utf-8"))[folder.relative_to(COMMITTED).as_posix()]
    assert set(recorded) <= set(pages)
    for name, found in pages.items():
        if isinstance(found, str):
            assert found == (folder / name).read_text("utf-8")
            continue
        assert [thing[0] for thing in found] == [thing[0] for thing in recorded[name]], name
        for (what, *numbers), (_, *expected) in zip(found, recorded[name], strict=True):
            np.testing.assert_allclose(numbers, expected, 1e-6, 1e-12, err_msg=f"{name}, {what}")


def _record():
    def rounded(number):
        return float(f"{float(number):.8g}")

    record = {}
    for manifest in sorted(COMMITTED.rglob("experiment.json")):
        pages = figures.render(ResultFolder(manifest.parent))
        record[manifest.parent.relative_to(COMMITTED).as_posix()] = {
            name: [[what, *map(rounded, numbers)] for what, *numbers in contents(page)]
            for name, page in pages
            if not isinstance(page, str)
        }
    # One thing to a line, so that a diff shows what changed.
    text = json.dumps(record, ensure_ascii=False).replace('], ["', '],\n["').replace("[[", "[\n[")
    RECORD.write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    _record()
