"""What fits cost, and who learned what."""

import html
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields

import numpy as np
import pandas as pd

from fedps.exposure.cell_counts import exposure_of, findings
from fedps.protocol.disclosures import Disclosure, FitRecord
from fedps.protocol.schema import printable, quoted


class DisclosureWarning(UserWarning):
    """A warning that an exact fit names a rare value, or shows a whole row or nearly every cell.

    Parameters
    ----------
    message : str
        The step, the columns, and what to do instead.

    Examples
    --------
    >>> import warnings
    >>> from sklearn.preprocessing import OrdinalEncoder
    >>> import fedps
    >>> fed = fedps.Federation([[["P-001"], ["P-002"]], [["P-003"]]])
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     encoder = fed.fit(OrdinalEncoder())
    >>> caught[0].category is fedps.DisclosureWarning
    True
    """


class FitLedger(FitRecord):
    """The account of one fit."""

    def errors(self) -> pd.DataFrame:
        """This fit's part of `Ledger.errors`."""
        return _errors([(0, self)]).drop(columns="fit")

    def exposure(self) -> pd.DataFrame:
        """This fit's part of `Ledger.exposure`."""
        return _exposure([self])

    def to_frame(self) -> pd.DataFrame:
        """A row for each thing that a party learned."""
        return _frame([(0, self)]).drop(columns="fit")

    def verdict(self) -> list[str]:
        """A few lines on what this fit showed, worst first."""
        return _verdict([self], self.epsilon)

    def __str__(self) -> str:
        return _text(self._heading(), self.verdict(), self._entries())

    def _repr_html_(self) -> str:
        return _html(self._heading(), self.verdict(), self._entries())

    def _heading(self) -> str:
        return f"Under {self.mechanism}, {self.estimator}: {_costs(self)}"

    def _entries(self) -> list[tuple[str, str]]:
        grouped: dict[tuple[str, str, str], list[Disclosure]] = {}
        for entry in self.disclosures:
            # Steps that show the same thing share a line, unless each has its own budget.
            step = entry.step if entry.rho else ""
            grouped.setdefault((entry.party, entry.learned, step), []).append(entry)
        return [
            (party, f"{learned}{_details(entries)}")
            for (party, learned, _), entries in grouped.items()
        ]


@dataclass
class Ledger:
    """Totals over all `fits`. Bytes are real encoded sizes, by the party that is not the server."""

    cohort: list[str]
    fits: list[FitLedger] = field(default_factory=list)
    epsilon: float | None = None
    # What scores have spent on rows other than the clients' own. It is no part of `epsilon`.
    test_epsilon: float | None = None

    @property
    def rounds(self) -> int:
        return sum(fit.rounds for fit in self.fits)

    @property
    def bytes_up(self) -> dict[str, int]:
        return self._add(fit.bytes_up for fit in self.fits)

    @property
    def bytes_down(self) -> dict[str, int]:
        return self._add(fit.bytes_down for fit in self.fits)

    def to_frame(self) -> pd.DataFrame:
        """A row for each thing that a party learned."""
        return _frame(enumerate(self.fits))

    def errors(self) -> pd.DataFrame:
        """A 95% error bar for each mean, scale and quantile that was estimated under DP.

        Returns
        -------
        DataFrame
            `fit`, `step`, `column`, `statistic` ("mean", "scale" or "quantile"), a quantile's
            `level`, the `estimate`, and the bar's ends `low` and `high`. The bar is for what the
            step would have found with no noise, on its input clipped to the bounds. Exact fits
            have no rows.
        """
        return _errors(enumerate(self.fits))

    def exposure(self) -> pd.DataFrame:
        """How many cells of each input column each party can read, worked out from the totals.

        Returns
        -------
        DataFrame
            A row for each `party` and `column`. `readable` counts the cells whose exact value
            follows from the totals, and `rare` those of them whose value fewer than 5 rows hold.
            Where `bound` is true, the counts may be too high. Scores on new rows are left out.

        Notes
        -----
        These cells count as readable:

        - Moments: every cell of a constant, of a column of 0 and 1, or of one or two rows.
        - Extremes and quantiles: one cell for each value found. A value that is found at two ranks
          also fills the ranks between them.
        - Quantiles by an open search: all cells of the values found, and of the bins beside them
          that hold a single value. With weights, a bound of every cell.
        - Encoders: every cell, and with a continuous target the y of a row alone in its category.
        - The most frequent value: the winner's cells.
        - PowerTransformer: the extremes, and every cell of a column with just two values. By an
          open search, a bound of every cell in a column of whole or rounded numbers.
        - PCA, regressions and feature selection: with consent, the whole of each row that is alone
          in a category or class. IterativeImputer adds a bound of each row with a missing value.
        - Steps that need consent: a bound of every cell.

        Clients are told values without counts, so each value is one cell for them. Under Plain,
        each client's own vector counts too. No outside knowledge is assumed but an unscaled
        column's precision: among whole numbers, a bin with room for just one is taken as read.

        The counts leave out what two fits show together, and what two role-holders of a secure
        comparison could read.
        """
        return _exposure([fit for fit in self.fits if not fit.new_rows])

    def verdict(self) -> list[str]:
        """A few lines on what all the fits on the clients' own rows showed, worst first."""
        return _verdict([fit for fit in self.fits if not fit.new_rows], self.epsilon)

    def __str__(self) -> str:
        if not self.fits:
            return "No fits yet."
        parts = [str(fit) for fit in self.fits]
        if len(self.fits) > 1:
            parts.insert(0, _text(self._heading(), self.verdict(), []))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        if not self.fits:
            return "<p>No fits yet.</p>"
        parts = [fit._repr_html_() for fit in self.fits]
        if len(self.fits) > 1:
            parts.insert(0, _html(self._heading(), self.verdict(), []))
        return "\n".join(parts)

    def _heading(self) -> str:
        return f"Under {self.fits[0].mechanism}, all {len(self.fits)} fits: {_costs(self)}"

    def _add(self, counts: Iterable[dict[str, int]]) -> dict[str, int]:
        total = Counter(dict.fromkeys(self.cohort, 0))
        for count in counts:
            total.update(count)
        return dict(total)


def _exposure(fits: Sequence[FitLedger]) -> pd.DataFrame:
    return exposure_of(
        ((fit.columns, exposure) for fit in fits for exposure in fit.readings),
        list(dict.fromkeys(party for fit in fits for party in fit.parties)),
        list(dict.fromkeys(column for fit in fits for column in fit.columns)),
        max((fit.n_rows for fit in fits), default=0),
    )


def _verdict(fits: Sequence[FitLedger], epsilon: float | None) -> list[str]:
    exposures = [exposure for fit in fits for exposure in fit.readings]
    lines = findings(_exposure(fits), exposures, max((fit.n_rows for fit in fits), default=0))
    if epsilon is not None:
        lines.append(f"What the noisy totals tell of one row is bounded by ε = {epsilon:.4g}.")
    elif not lines:
        lines.append("No cell's exact value is known to follow from the totals.")
    failures = [f"It failed: {fit.failure}" for fit in fits if fit.failure and len(fits) == 1]
    return [*failures, *lines, *dict.fromkeys(line for fit in fits for line in fit.caveats)]


def _text(heading: str, verdict: list[str], entries: list[tuple[str, str]]) -> str:
    def listed(lines: Iterable[str], mark: str) -> list[str]:
        wrapper = textwrap.TextWrapper(100, f"  {mark} ", "    ")
        return [part for line in lines for part in wrapper.wrap(printable(line))]

    lines = [printable(heading), *listed(verdict, "*")]
    if entries:
        lines.append("In detail:")
        lines += listed((f"{party}: {learned}" for party, learned in entries), "-")
    return "\n".join(lines)


def _html(heading: str, verdict: list[str], entries: list[tuple[str, str]]) -> str:
    def safe(text: str) -> str:
        return html.escape(printable(text))

    cell = '<td style="text-align: left; vertical-align: top">'
    rows = "".join(f"<tr>{cell}{safe(p)}</td>{cell}{safe(text)}</td></tr>" for p, text in entries)
    details = f"<details><summary>Who learned what</summary><table>{rows}</table></details>"
    items = "".join(f"<li>{safe(line)}</li>" for line in verdict)
    # The classes keep notebooks from reading users' dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{safe(heading)}</b></p>'
        f"<ul>{items}</ul>{details if rows else ''}</div>"
    )


def _frame(fits: Iterable[tuple[int, FitLedger]]) -> pd.DataFrame:
    rows = [{"fit": number, **asdict(entry)} for number, fit in fits for entry in fit.disclosures]
    return pd.DataFrame(rows, columns=["fit", *(column.name for column in fields(Disclosure))])


def _errors(fits: Iterable[tuple[int, FitLedger]]) -> pd.DataFrame:
    rows = [
        (number, bars.step, column, bars.statistic, *figures)
        for number, fit in fits
        for bars in fit.error_bars
        for column, *figures in zip(
            bars.columns,
            *np.broadcast_arrays(bars.level, bars.estimate, bars.low, bars.high),
            strict=True,
        )
    ]
    names = ["fit", "step", "column", "statistic", "level", "estimate", "low", "high"]
    return pd.DataFrame(rows, columns=names)


def _costs(ledger: FitLedger | Ledger) -> str:
    up, down = (
        max((sizes.get(client, 0) for client in ledger.cohort), default=0) / 1000
        for sizes in (ledger.bytes_up, ledger.bytes_down)
    )
    spent = "" if ledger.epsilon is None else f", ε = {ledger.epsilon:.4g}"
    if isinstance(ledger, Ledger) and ledger.test_epsilon is not None:
        spent += f", and apart from that ε = {ledger.test_epsilon:.4g} on new rows"
    return (
        f"{len(ledger.cohort)} clients, {ledger.rounds} rounds, "
        f"at most {up:,.1f} kB up and {down:,.1f} kB down per client{spent}"
    )


def _details(entries: list[Disclosure]) -> str:
    steps = list(dict.fromkeys(entry.step for entry in entries if entry.step))
    details = [", ".join(steps)] if steps else []
    if columns := list(dict.fromkeys(label for entry in entries for label in entry.columns)):
        details.append(f"columns {quoted(columns, most=3)}")
    if rho := sum(entry.rho or 0 for entry in entries):
        noise = max(entry.noise or 0 for entry in entries)
        details.append(f"ρ = {rho:.3g}, noise σ up to {noise:.3g}")
    last = entries[-1]
    if last.noise_multiplier:
        sampling = f"rate {last.sampling_rate:.3g}, noise multiplier {last.noise_multiplier:.3g}"
        details.append(f"{len(entries):,} steps at {sampling}")
    return f" [{'; '.join(details)}]" if details else ""
