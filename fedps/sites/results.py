"""What a deployed site writes when a session ends: its report, or the fitted file and its rows."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

from fedps.apply.applying import applied, target_of
from fedps.apply.data_warnings import warn_of_differences
from fedps.apply.fitted import Columns, fitted_bytes
from fedps.apply.output import appended, arrow_table, write_tables
from fedps.apply.products import transformed
from fedps.core.predictions import model_in
from fedps.csvfiles.tables import naming
from fedps.describing import report
from fedps.describing.description import notes_of
from fedps.describing.figures import Figures
from fedps.describing.tables import note_lines
from fedps.protocol.schema import printable
from fedps.recipes.data import SiteData
from fedps.recipes.recipe import Recipe
from fedps.session.client import Client
from fedps.sites.site_file import SiteConfig
from fedps.storage.files import replacing

log = logging.getLogger("fedps")


def write_report(config: SiteConfig, site: SiteData, figures: Figures, recipe: Recipe) -> None:
    """The pooled figures with this site's own notes, which go nowhere else."""
    with _kept_at_home(config, site, "no report"):
        notes = notes_of(config.name, site.features(), site.y, figures, site.people)
        page = report.page(report.body(figures, notes, (), recipe.outline(), date.today()))
        if figures.noisy:
            # They are exact, so the report leaves them out.
            for line in note_lines(notes):
                log.warning("%s", line)
        with replacing(config.report, like=site.path) as file:
            file.write_bytes(page.encode(errors="backslashreplace"))


@contextmanager
def _kept_at_home(config: SiteConfig, site: SiteData, what: str) -> Iterator[None]:
    """Under DP even the fact that the rows raised an error must not reach the server."""
    try:
        yield
    except Exception as error:
        if site.strict:
            raise
        log.error("%s: %s: %s", config.name, what, printable(str(error)))


def write_fit(config: SiteConfig, site: SiteData, columns: Columns, client: Client) -> None:
    with _kept_at_home(config, site, "no notes"):
        warn_of_differences(config.name, site.features(), client.fitted, not site.strict)
    with replacing(config.fitted) as fitted_file:
        fitted_file.write_bytes(fitted_bytes(client.fitted, columns))
        if model_in(client.fitted) is not None:
            # A model gives no rows. An earlier fit's, now set aside, must not pass for its own.
            Path(config.transformed).unlink(missing_ok=True)
            return
        try:
            with replacing(config.transformed, like=site.path) as rows_file, naming(site.path):
                write_tables(_tables(site, columns, client), rows_file)
        except Exception as error:
            if site.strict:
                raise
            # An earlier fit's rows must not pass for this one's.
            Path(config.transformed).unlink(missing_ok=True)
            log.error("%s: no transformed rows: %s", config.name, printable(str(error)))


def _tables(site: SiteData, columns: Columns, client: Client) -> Any:
    if client.output is not None:
        return [appended(arrow_table(client.output, columns.types), target_of(site.cells, columns))]
    product = transformed(client.fitted, columns)
    return applied(client.fitted, product, columns, [site.cells], site.options, site.strict)
