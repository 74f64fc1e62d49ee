"""The guard on sums of products, which stops a step before a total that would show a row.

Each stage is a round, and runs only if the earlier ones leave a doubt:

1. The moments, and what each client can settle alone.
2. Rows that dominate one column, and the sizes of the indicators' groups.
3. The linear relations among the indicators that are still in doubt, and under `min_count` the
   groups with one row outside some client.
4. The products of those that are in a relation which only rows that stand out break.
5. Each row's leverage among those.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from fedps.core.fixed_point import real_sums
from fedps.core.job import SingledOut, require_disclosure
from fedps.core.lineage import Lineage, State
from fedps.core.power_sums import PowerSums, moments_from
from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.exposure.guard.leverage import (
    MAX_RELATED,
    Dominance,
    Dropped,
    Factors,
    Headcount,
    IndicatorSizes,
    LoneOutsider,
    Survey,
    Unguarded,
)
from fedps.exposure.guard.spans import related_indicators
from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.requests import Query
from fedps.protocol.schema import Label, Schema, quoted
from fedps.protocol.steps import Steps, together
from fedps.registry import children, declaration_of, is_passive
from fedps.storage.documents import join

# The sums of products of two rows give both.
FEWEST_ROWS = 3
# A smaller deviation than this share of the mean is the rounding of a constant.
_ROUNDING = 2.0**-50


class Cause(Enum):
    FEW_ROWS = auto()
    SMALL_GROUP = auto()
    OUTLIER = auto()
    RELATION = auto()
    LONE_OUTSIDER = auto()


@dataclass(frozen=True)
class Finding:
    """Why some columns would show a row. `sizes` has the indicators' rarer groups, in rows."""

    cause: Cause
    columns: list[int] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)
    # The number of rows, or the size of group, that would do.
    needed: int = 0
    # How few people the smallest group has, if the cause is one that `min_count` covers.
    people: int | None = None


def hold_to_class(table: Table, query: Query) -> Steps[None]:
    """Before an exact total: ask for consent, or run the guard, as the query declares."""
    context = table.context
    if query.disclosure == DisclosureClass.NEEDS_CONSENT:
        allowed = context.job.allow_row_disclosure
        require_disclosure(
            table.step, "totals that can hold whole rows", allowed, context.mechanism
        )
    elif query.disclosure == DisclosureClass.GUARDED_SUMS:
        if not query.guarded_by_caller:
            yield from guard_products(table)
    elif query.disclosure != DisclosureClass.RESULT_ONLY:
        classes = quoted([each.value for each in DisclosureClass])
        raise ValueError(f"{type(query).__name__}.disclosure must be one of {classes}")


def guard_products(
    table: Table, target: int = 0, classes: tuple[bytes, ...] = (), all_pairs: bool = True
) -> Steps[None]:
    """Raise SingledOut if sums of products of these complete columns would show a row.

    y joins them as `target` columns, or as indicators of its `classes`. Without `all_pairs`, only
    their products with y are to be summed.
    """
    context, factors = table.context, Factors(target, classes)
    key = (table.step, table.view, factors, all_pairs)
    if key in context.guarded or not _applies(table):
        return
    least = _least_group(table)
    joined = _with_factors(table, factors)
    # A step's own least group is for its columns. Newton's steps tell nothing new of y.
    leasts = [least] * table.width + [max(context.min_count, 2)] * (joined.width - table.width)
    finding = _known_groups(table, least) or (yield from _screen(joined, leasts, all_pairs))
    if finding is not None:
        raise _refusal(joined, finding, table.width)
    context.guarded.add(key)


def guard_gaps(marked: Table, parts: dict[int, tuple[Table, Table]]) -> Steps[None]:
    """Raise SingledOut if an imputer's sums would show a row.

    `parts` has, by column, the rows that have it and the rows that lack it. Those are never summed
    alone, but the totals of all rows and of the first part differ by them.
    """
    if not _applies(marked):
        return
    least, width = _least_group(marked), marked.width
    joined = _with_factors(marked, Factors(gaps=tuple(range(width))))
    leasts = [least] * width + [max(least, FEWEST_ROWS)] * width
    finding = _known_groups(marked, least) or (yield from _screen(joined, leasts, True, width))
    if finding is not None:
        if gappy := [j - width for j in finding.columns if j >= width]:
            raise _gap_refusal(marked, gappy)
        raise _refusal(joined, finding, width)
    # `min_count` is for the table's own groups. Within a part, no row may be alone.
    halves = [(j, half) for j, both in parts.items() for half in both]
    found = yield from together(*(_screen(half, [2] * width, False) for _, half in halves))
    if gappy := [j for (j, _), finding in zip(halves, found, strict=True) if finding]:
        raise _gap_refusal(marked, gappy)


def guard_categories(table: Table, marks: list[Table], counts: list[np.ndarray]) -> Steps[None]:
    """Raise SingledOut if sums within the categories of several columns would differ by one row.

    Each of `marks` has an indicator for each category, over rows that are summed together.
    """
    sizes = np.concatenate(counts)
    owners = np.repeat(np.arange(table.width), [len(own) for own in counts]).tolist()
    places, half = np.arange(len(sizes)), np.full(len(sizes), 0.5)
    found = yield from together(*(related_indicators(own, places, half, sizes) for own in marks))
    for own in marks:
        own.check(Dropped())
    if related := sorted({k for own in found for k in own}):
        origins = table.lineage.origins.tolist()
        groups = {(origins[owners[k]], int(sizes[k])) for k in related}
        named = quoted(_names(table, sorted({owners[k] for k in related})))
        problem = f"a combination of column {named} singles out one row or person"
        raise _singled_out(table, problem, ["drop one of them"], True, tuple(sorted(groups)))


def flagged_columns(table: Table, gappy: Container[int]) -> Steps[list[int]]:
    """The columns to leave out, so that the others' products show no row. The `gappy` have NaN."""
    if not _applies(table):
        return []
    kept = list(range(table.width))
    while kept:
        gaps = tuple(place for place, j in enumerate(kept) if j in gappy)
        joined = _with_factors(table.select(kept), Factors(gaps=gaps))
        leasts = [_least_group(table)] * joined.width
        finding = yield from _screen(joined, leasts, True, len(gaps))
        if finding is None:
            break
        sources = [*kept, *(kept[place] for place in gaps)]
        flagged = {sources[j] for j in finding.columns} or set(kept)
        kept = [j for j in kept if j not in flagged]
    return [j for j in range(table.width) if j not in kept]


def _applies(table: Table) -> bool:
    """Consent lifts all but the checks that `min_count` needs, if each client gives it too."""
    context = table.context
    if context.job.allow_row_disclosure:
        table.check(Unguarded(table.step))
    return bool(context.min_count) or not context.job.allow_row_disclosure


def _least_group(table: Table) -> int:
    job = table.context.job
    least = max(table.context.min_count, 2)
    if job.allow_row_disclosure:
        return least
    return max(least, _declared_group(job.recipe, table.path))


def _declared_group(step: Any, wanted: str, path: str = "") -> int:
    """The `least_group` of the recipe's step at the `wanted` path."""
    if path == wanted:
        return declaration_of(step).least_group
    inner = [(name, child) for name, child in children(step).items() if not is_passive(child)]
    return max(
        (_declared_group(child, wanted, join(path, name)) for name, child in inner), default=0
    )


def _with_factors(table: Table, factors: Factors) -> Table:
    if factors.gaps:
        source, copies = table.select(list(factors.gaps)), 1
    elif factors.classes or factors.target:
        source, copies = table.target(), len(factors.classes) or 1
    else:
        return replace(table.derive(factors), _lineage=table.lineage)
    labels = table.labels + source.labels * copies
    joined = table.derive(factors, Schema(len(labels)), labels)
    return replace(joined, _lineage=Lineage.joined([table.lineage, *[source.lineage] * copies]))


def _known_groups(table: Table, least: int) -> Finding | None:
    """From earlier totals. They also know of unknown and dropped groups, which have no column."""
    known = table.context.small_groups
    origins = enumerate(table.lineage.origins.tolist())
    sizes = {j: min(known[origin]) for j, origin in origins if known.get(origin)}
    small = [j for j, size in sizes.items() if size < least]
    return Finding(Cause.SMALL_GROUP, small, sizes, least, min(sizes.values())) if small else None


def _screen(
    table: Table, leasts: Sequence[int], all_pairs: bool, n_marks: int = 0
) -> Steps[Finding | None]:
    """`_run_stages` on a table that was derived for them alone."""
    finding = yield from _run_stages(table, leasts, all_pairs, n_marks)
    table.check(Dropped())
    return finding


def _run_stages(
    table: Table, leasts: Sequence[int], all_pairs: bool, n_marks: int
) -> Steps[Finding | None]:
    """`leasts` has each column's least group. The last `n_marks` columns mark gaps."""
    only_groups = table.context.job.allow_row_disclosure
    sums, (n_rows, n_people), survey = yield from together(
        real_sums(table, PowerSums(table.width)),
        table.ask(Headcount()),
        table.ask(Survey(tuple(leasts))),
    )
    moments = moments_from(sums.reshape(3, -1))
    varies = moments.deviation > _ROUNDING * np.abs(moments.mean)
    raised = (survey[:-1] != 0).reshape(6, -1)
    has_many, is_common, is_free, is_broken, is_finely_free, is_finely_broken = raised
    any_stands_out = survey[-1] != 0
    if not n_rows:
        # The step says so itself.
        return None
    fewest = max(FEWEST_ROWS, *leasts)
    if all_pairs and not only_groups:
        # With no more rows than columns, each row has a leverage of 1.
        needed = int(np.count_nonzero(varies[: table.width - n_marks])) + 2
        if n_rows < needed:
            return Finding(Cause.FEW_ROWS, needed=max(needed, fewest), people=n_people)
    if n_people < fewest:
        return Finding(Cause.FEW_ROWS, needed=fewest, people=n_people)
    candidates = np.flatnonzero(varies & ~has_many)
    if not any_stands_out and is_common[candidates].all():
        return None

    deviation = np.where(varies, moments.deviation, np.inf)
    dominated, (sizes, people) = yield from together(
        table.ask(Dominance(moments.count, np.nan_to_num(moments.mean), deviation)),
        _group_sizes(table, moments, candidates),
    )
    headcounts = {j: min(sides) for j, sides in people.items()}
    if small := [j for j, count in headcounts.items() if count < leasts[j]]:
        needed = max(leasts[j] for j in small)
        return Finding(Cause.SMALL_GROUP, small, sizes, needed, min(headcounts.values()))
    if dominated.any() and not only_groups:
        return Finding(Cause.OUTLIER, np.flatnonzero(dominated).tolist())
    if not any_stands_out:
        return None

    # A column that is free at one client is in no combination that singles out a row anywhere.
    doubtful = {j: size for j, size in sizes.items() if not is_free[j]}
    outside, related = yield from together(
        _with_lone_outsider(table, moments, people), _related(table, moments, doubtful)
    )
    if related:
        return Finding(Cause.RELATION, related, sizes, people=1)
    if outside:
        return Finding(Cause.LONE_OUTSIDER, outside, sizes, people=1)
    singles_out = (is_broken & ~is_free) | (is_finely_broken & ~is_finely_free)
    numeric = [j for j in np.flatnonzero(singles_out).tolist() if j not in sizes]
    return Finding(Cause.RELATION, numeric) if numeric and not only_groups else None


def _related(table: Table, moments: Moments, sizes: dict[int, int]) -> Steps[list[int]]:
    if not 1 < len(sizes) <= MAX_RELATED:
        return []
    columns, rarer = np.array(list(sizes)), np.array(list(sizes.values()))
    return (yield from related_indicators(table, columns, moments.mean[columns], rarer))


def _with_lone_outsider(
    table: Table, moments: Moments, people: dict[int, list[int]]
) -> Steps[list[int]]:
    """Under `min_count`, the indicators of a group that one client holds but for one row."""
    if not (people and table.context.min_count):
        return []
    columns, pooled = np.array(list(people)), np.array(list(people.values()))
    raised = yield from table.ask(LoneOutsider(columns, moments.mean[columns], pooled))
    return list(columns[raised != 0].tolist())


def _group_sizes(
    table: Table, moments: Moments, columns: np.ndarray
) -> Steps[tuple[dict[int, int], dict[int, list[int]]]]:
    """For those of these columns with two values: the rarer one's rows, and each one's people."""
    if not len(columns):
        return {}, {}
    count = np.zeros(len(columns)) if table.weighted else moments.count[columns]
    query = IndicatorSizes(columns, count, moments.mean[columns], moments.deviation[columns])
    totals = (yield from table.ask(query)).reshape(-1, 4).tolist()
    counted = zip(columns.tolist(), totals, strict=True)
    sound = {j: counts for j, counts in counted if all(0 < n < 2**40 for n in counts)}
    return {j: min(n[:2]) for j, n in sound.items()}, {j: n[2:] for j, n in sound.items()}


def _refusal(table: Table, finding: Finding, n_features: int) -> SingledOut:
    # By the inputs' names, since an encoder's output is named after its category.
    features = [j for j in finding.columns if j < n_features]
    named, dropped = quoted(_names(table, finding.columns)), quoted(_names(table, features))
    ways_out = [f"drop column {dropped}"] if features else []
    if finding.cause is Cause.FEW_ROWS:
        problem = f"it has fewer than the {finding.needed:,} rows or people that it needs"
        ways_out = ["add rows, or use fewer columns"]
    elif finding.cause is Cause.OUTLIER:
        problem = f"one row holds nearly all of the variance or the weight of column {named}"
        ways_out.append("clip or remove the outlier")
    elif finding.cause is Cause.RELATION:
        problem = f"a combination of column {named} singles out one row or person"
    else:
        problem = f"column {named} marks a group of fewer than {finding.needed} rows or people"
        if finding.cause is Cause.LONE_OUTSIDER:
            problem = f"column {named} marks a group with just one row or person outside one client"
        if features:
            ways_out.append("merge its rare values into a common one beforehand")
        if len(features) < len(finding.columns):
            ways_out.append("merge the rare classes of y, or drop their rows")
    origins, context = table.lineage.origins.tolist(), table.context
    groups = {(origins[j], finding.sizes[j]) for j in features if j in finding.sizes}
    is_encoded = [
        origins[j] >= 0
        and origins.count(origins[j]) > 1
        and table.lineage.states[j] == State.RECODED
        for j in features
    ]
    if groups and all(is_encoded) and not context.min_count:
        ways_out.append(
            "set min_count=2, so that an encoder that ignores unknown values folds them"
        )
    by_rule = finding.people is not None and finding.people < context.min_count
    return _singled_out(table, problem, ways_out, by_rule, tuple(sorted(groups)))


def _gap_refusal(table: Table, columns: list[int]) -> SingledOut:
    named = quoted(_names(table, columns))
    problem = f"too few rows lack or have column {named}, or one of those stands out"
    return _singled_out(table, problem, ["use SimpleImputer", f"drop column {named}"], True)


def _singled_out(
    table: Table,
    problem: str,
    ways_out: list[str],
    by_rule: bool,
    groups: tuple[tuple[int, int], ...] = (),
) -> SingledOut:
    """Consent is no way out of a refusal that is `by_rule`, if there is a `min_count`."""
    context = table.context
    problem = f"{problem}, so sums of products would show those rows"
    advice = "; or ".join(ways_out)
    advice = advice[0].upper() + advice[1:]
    if context.min_count and (by_rule or context.job.allow_row_disclosure):
        return SingledOut(str(context.refusal(table.step, problem, advice)), groups)
    consent = "Or accept that with allow_row_disclosure=True."
    return SingledOut(f"{table.step} is refused: {problem}. {advice}. {consent}", groups)


def _names(table: Table, columns: list[int]) -> list[Label]:
    return list(table.select(columns)._sources)
