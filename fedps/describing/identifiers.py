"""Columns that look like identifiers or free text. Each client judges its own rows alone.

`min_count` cannot protect these: a patient with seven admissions is a common value, so is a stock
phrase, and the median of patient numbers is some patient's number.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from fedps.describing.cells import as_numbers, holds_dates
from fedps.protocol.schema import Label

# With fewer distinct values than this, a column of a small table is taken for categories.
MIN_IDENTIFIERS = 8
# A code whose values have more rows than this on average is a category, such as a ward's id.
_MOST_REPEATS = 20
# The shape of a column is judged by this many of its distinct values.
_SAMPLE = 1000

_PERSON = "(patient|pat|pt|person|subject|participant|member|customer|client|user|employee|student)"
_PERSON_KEY = re.compile(
    rf"(.* )?({_PERSON} ?(id|identifier|key|no|nr|nbr|num|number|name)|mrn|ssn|nhs ?(no|number))|id"
)
_KEY = re.compile(rf"(.* )?(id|identifier|uuid|guid|key)|{_PERSON}")
_NUMBERING = re.compile(r"(.* )?(no|nr|nbr|number)")
_TIME = re.compile(r"\b(age|year|month|week|day|date|hour|minute|second|time|timestamp)s?\b")
_PROSE = re.compile(r"\b(note|comment|remark|narrative|memo|text|freetext)s?\b")


def is_named_as_identifier(name: Label) -> bool:
    """Whether the name alone settles it. Under DP nothing else may."""
    return bool(_PERSON_KEY.fullmatch(_words(name)))


def may_be_named_as_identifier(name: Label) -> bool:
    return any(pattern.fullmatch(_words(name)) for pattern in (_PERSON_KEY, _KEY, _NUMBERING))


def looks_like_identifier(name: Label, column: Any) -> bool:
    """Free text counts too. Dates do not, and nor does a measurement whose values all differ."""
    cells = pd.Series(column, copy=False)
    if holds_dates(cells):
        return False
    numbers = as_numbers(cells)
    if numbers is None:
        present = cells.dropna().astype(str)
        distinct = pd.Series(present.unique(), dtype=object)
        if _is_named_so(name, len(distinct), len(present)):
            return True
        return _are_labels_of_rows(name, distinct, len(present))
    numbers = numbers[~np.isnan(numbers)]
    # Most columns repeat a value in their first rows, which saves sorting the rest.
    first = numbers[:_SAMPLE]
    if len(np.unique(first)) < len(first) and not may_be_named_as_identifier(name):
        return False
    if (numbers != np.floor(numbers)).any():
        return False
    values = np.unique(numbers)
    if _is_named_so(name, len(values), len(numbers)):
        return True
    return len(values) == len(numbers) and _are_serial_numbers(name, values)


def _words(name: Label) -> str:
    """Both "PatientID" and "patient_id" give "patient id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def _is_named_so(name: Label, n_distinct: int, n_cells: int) -> bool:
    if is_named_as_identifier(name):
        return n_distinct > 1
    if n_distinct < MIN_IDENTIFIERS:
        return False
    if _KEY.fullmatch(_words(name)):
        return n_cells < _MOST_REPEATS * n_distinct
    # A "copy number" or a "visit number" is a count, and repeats.
    return bool(_NUMBERING.fullmatch(_words(name))) and n_cells < 1.1 * n_distinct


def _are_labels_of_rows(name: Label, distinct: pd.Series, n_cells: int) -> bool:
    if distinct.empty:
        return False
    sample = distinct[:_SAMPLE]
    are_numbers = sample.str.fullmatch(r"[-+<>]?[\d.,]+").mean() > 0.5
    if are_numbers and not sample.str.isdigit().all():
        # A measurement with decimal commas, or with a word for "not measured".
        return False
    n_words = sample.str.split().str.len().median()
    if n_words >= 2 and _PROSE.search(_words(name)):
        return True
    if len(distinct) < MIN_IDENTIFIERS:
        return False
    if len(distinct) > n_cells / 2 or n_words >= 6:
        return True
    if n_cells >= _MOST_REPEATS * len(distinct):
        return False
    return bool(n_words >= 4) or _have_one_pattern(sample)


def _have_one_pattern(values: pd.Series) -> bool:
    """As P-0012 or a hash has. Diagnoses such as J10 and E119 differ in their letters."""
    if values.str.fullmatch(r"(?i)(?=.*\d)[0-9a-f-]{8,}").mean() > 0.9:
        return True
    stems = values.str.replace(r"\d+", "#", regex=True).value_counts()
    if stems.iloc[0] <= 0.9 * len(values):
        return False
    has_letter = re.search(r"[^\W\d]", stems.index[0])
    return bool(values.str.count(r"\d").median() >= (3 if has_letter else 5))


def _are_serial_numbers(name: Label, values: np.ndarray) -> bool:
    """For sorted whole numbers that all differ."""
    if len(values) < 20 or values[0] < 0 or _TIME.search(_words(name)):
        return False
    low, high = float(values[0]), float(values[-1])
    # Dates written as 20240131, and seconds to nanoseconds since 1970, from 1990 to 2040.
    times = [(19e6, 21e6), *((6.3e8 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9))]
    if any(first <= low and high <= last for first, last in times):
        return False
    has_fixed_length = low >= 1e7 and len(f"{low:.0f}") == len(f"{high:.0f}")
    if has_fixed_length and (values % 10).any():
        return True
    # The birthday problem: so many measurements in so small a range would have some ties.
    log_chance = np.log1p(-np.arange(len(values)) / (high - low + 1)).sum()
    return bool(log_chance < np.log(1e-6))
