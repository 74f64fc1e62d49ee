"""A description as one HTML page with no script or link. The markup is in templates/."""

from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from fedps.describing import plots, wording
from fedps.describing.figures import LEVELS, Figures
from fedps.describing.notes import SiteNote
from fedps.describing.tables import first_table
from fedps.protocol.schema import printable

MAX_PLOTS = 300
MAX_SITES = 100
MAX_CELL_LENGTH = 100


def page(content: str) -> str:
    """A whole document around what `body` gave."""
    return _templates().get_template("page.html").render(body=Markup(content))


def body(
    figures: Figures, notes: Sequence[SiteNote], verdict: Sequence[str], recipe: str, made: date
) -> str:
    """The report as one element, which a notebook can show."""
    by_group = first_table(figures) if figures.groups else []
    template = _templates().get_template("report.html")
    return template.render(
        figures=figures,
        notes=notes,
        verdict=verdict,
        recipe=recipe,
        made=made,
        sites=_site_list(figures.sites),
        levels=list(LEVELS),
        plotted=[column for column in figures.columns if column.bins or column.categories],
        max_plots=MAX_PLOTS,
        by_group=[[cell[:MAX_CELL_LENGTH] for cell in row] for row in by_group],
    )


def _site_list(sites: Sequence[str]) -> str:
    shown = ", ".join(sites[:MAX_SITES])
    if len(sites) > MAX_SITES:
        return f"{shown} and {len(sites) - MAX_SITES:,} more"
    return shown


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedps.describing"),
        autoescape=True,
        finalize=_without_control_characters,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(plots=plots, wording=wording)
    return environment


def _without_control_characters(value: Any) -> str:
    """Escaping leaves those in. What a macro gives is markup, and has been through here."""
    return value if isinstance(value, Markup) else printable(str(value))
