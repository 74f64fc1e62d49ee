"""Where the rows of a CSV text begin and end. A record is one row's text, of one line or more."""

import csv
import re
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee

from fedps.csvfiles.options import USUAL_MARKS, LayoutError, ReadOptions

NUMERAL = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")

# Prose in a cell may have a line or two that split like a row, but hardly this many.
_MANY_LINES = 10
_INSIDE_QUOTES = r'(?:[^"]++|"")*+'
_NOT_TEXT = re.compile("[\0\ufffd]")
_UNCLEAR = 'it has too few cells, and its spaces do not show which are empty. Write those as ""'

# By default the csv module refuses a cell of over 131,072 characters, and under DP none may raise.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))

# A record, and the number of its first line.
Record = tuple[int, str]
_SplitRecord = tuple[int, str, list[str]]


class Dialect:
    """Quoting as pandas reads it: a quote opens a cell only at its start, after any spaces."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        mark = re.escape(separator)
        self._format = csv.reader([], delimiter=separator, skipinitialspace=True).dialect
        # The csv module's strict mode would also refuse spaces after a closing quote.
        tidy = rf' *+(?:"{_INSIDE_QUOTES}"[^\S{mark}]*+|(?!")[^{mark}]*+)'
        self._tidy = re.compile(rf"{tidy}(?:{mark}{tidy})*+")

    def is_closed(self, line: str) -> bool:
        if '"' not in line:
            return True
        # The reader takes the next line only if a quote is open.
        reader = csv.reader([line, ""], self._format)
        next(reader)
        return reader.line_num == 1

    def is_tidy(self, record: str) -> bool:
        """Whether every quote that closes a cell stands at its end."""
        return bool(self._tidy.fullmatch(record))

    def untrimmed_cells(self, record: str) -> list[str]:
        if self.separator == " ":
            record = record.rstrip()
        return next(csv.reader([record], self._format)) or [""]

    def cells(self, record: str) -> list[str]:
        return [cell.strip() for cell in self.untrimmed_cells(record)]

    def hides_empty_cell(self, record: str, width: int) -> bool:
        """Whether a run of spaces in a short row may either align columns or be an empty cell."""
        if self.separator != " " or not record.strip() or len(self.cells(record)) >= width:
            return False
        return bool(re.search("^ |  ", re.sub(f'"{_INSIDE_QUOTES}"', "x", record.rstrip())))


def records(lines: Iterator[Record], dialect: Dialect) -> Iterator[Record]:
    """Join the lines of each quoted cell. It takes no more of `lines` than it has given out."""
    for number, line in lines:
        if dialect.is_closed(line):
            yield number, line
            continue
        parts = [line]
        for _, following in lines:
            parts.append(following)
            if dialect.is_closed('"' + following):
                break
        else:
            raise ValueError(f"it is cut short, or line {number} has an unclosed quote. Mend it.")
        record = "".join(parts)
        if not dialect.is_tidy(record):
            raise ValueError(f"{_stray(number, len(parts))}.")
        yield number, record


def checked(rows: Iterable[Record], options: ReadOptions, private: bool) -> Iterator[str]:
    """The records, unless one could be read in two ways."""
    dialect = Dialect(options.separator)
    width = 0
    # The first line that may hide an empty cell. It is forgiven if it belongs to the footer.
    unclear_line = 0
    n_since_unclear = 0
    warns = private
    for number, record in rows:
        is_first = not width
        if is_first:
            cells = dialect.cells(record)
            if any(cells):
                width = len(options.names or cells)
        if '"' in record and not options.multiline and not dialect.is_closed(_lines(record)[0]):
            if _holds_rows(record, dialect, width):
                stray = _stray(number, len(_lines(record)))
                raise LayoutError(f"{stray}, or pass --multiline if those lines are one row.")
            if warns and not (is_first and options.has_header):
                warns = False
                warnings.warn(
                    f"a quoted cell on line {number} spans lines, and is read as one cell. Under "
                    f"DP a deployed site takes each line for a row instead. Pass --multiline if "
                    f"cells do span lines, or else mend the quote.",
                    stacklevel=2,
                )
        if dialect.separator == " " and record.strip():
            if not unclear_line and dialect.hides_empty_cell(record, width):
                unclear_line = number
            if unclear_line:
                n_since_unclear += 1
            if n_since_unclear > (options.skip_footer or 0):
                raise ValueError(f"line {unclear_line}: {_UNCLEAR}.")
        yield record


def _lines(record: str) -> list[str]:
    return re.split(r"\r\n?|\n", record.rstrip("\r\n"))


def _stray(number: int, n_lines: int) -> str:
    return (
        f"a cell runs from line {number} to line {number + n_lines - 1}, as if a stray quote had "
        f"swallowed whole rows. Mend the quote"
    )


def _holds_rows(record: str, dialect: Dialect, width: int) -> bool:
    """Whether a record's later lines could be rows, by their cells and where numbers stand."""
    own = dialect.cells(record)
    spanning = (cell for cell in dialect.untrimmed_cells(record) if re.search(r"[\r\n]", cell))
    if sum(cell.count(dialect.separator) for cell in spanning) < min(width, len(own)) - 1:
        return False
    numeric = [column for column, cell in enumerate(own) if NUMERAL.fullmatch(cell)]
    n_full = 0
    for line in filter(str.strip, _lines(record)[1:]):
        cells = dialect.cells(line.replace('"', ""))
        filled = [cells[column] for column in numeric if column < len(cells) and cells[column]]
        has_shape = len(cells) == width or (1 < len(cells) < width and bool(filled))
        if has_shape and all(map(_may_be_number, filled)):
            return True
        if len(cells) >= width:
            n_full += 1
    return n_full >= _MANY_LINES


def _may_be_number(cell: str) -> bool:
    return cell in USUAL_MARKS or bool(NUMERAL.fullmatch(cell)) or not any(map(str.isalpha, cell))


def independent_rows(
    lines: Iterator[Record], options: ReadOptions
) -> Iterator[tuple[int, list[str]]]:
    """The header, if any, and each line's cells. No line changes another or raises an error.

    A line that cannot be a row is left out, with a warning.
    """
    dialect = Dialect(options.separator)
    header = list(options.names)
    if not options.has_header and not options.names:
        warnings.warn(
            "with no header and no names, its rows decide how many columns it has, and the server "
            "learns that without noise. Under DP, list the columns as `names` under [read].",
            stacklevel=2,
        )
    if options.has_header:
        first = next(_filled(records(lines, dialect), dialect), None)
        if first is None:
            return
        number, record = first
        if _NOT_TEXT.search(record):
            raise UnicodeError
        header = dialect.cells(next(checked([first], options, private=True)))
        yield number, header
    source = records(lines, dialect) if options.multiline else lines
    # The footer goes first, whether or not its lines could be rows.
    rows = _without_last(_split(source, dialect), options.skip_footer or 0)
    width = len(options.names or header)
    if not width:
        rows, counted = tee(rows)
        # The commonest width, since the first line must not set it for the others.
        widths = Counter(len(cells) for _, _, cells in counted)
        width = max(sorted(widths), key=widths.__getitem__, default=0)
    faults: dict[str, list[int]] = {}
    for number, record, cells in rows:
        if fault := _fault(record, cells, header, width, dialect):
            faults.setdefault(f"is left out, since {fault}", []).append(number)
            continue
        if _NOT_TEXT.search(record):
            faults.setdefault(f"has bytes that are not {options.encoding} text", []).append(number)
        kept = cells[:width]
        n_lacking = max(len(header), width) - len(kept)
        yield number, kept + [""] * n_lacking
    for fault, numbers in faults.items():
        more = f" (like {len(numbers) - 1:,} more)" if len(numbers) > 1 else ""
        warnings.warn(f"line {numbers[0]}{more} {fault}", stacklevel=2)


def _filled(rows: Iterable[Record], dialect: Dialect) -> Iterator[Record]:
    return ((number, record) for number, record in rows if any(dialect.cells(record)))


def _split(rows: Iterable[Record], dialect: Dialect) -> Iterator[_SplitRecord]:
    """Each record that has a value or an open quote, with its cells."""
    for number, record in rows:
        cells = dialect.cells(record.replace("\0", "\ufffd"))
        if any(cells) or not dialect.is_closed(record):
            yield number, record, cells


def _without_last(rows: Iterable[_SplitRecord], n_rows: int) -> Iterator[_SplitRecord]:
    held: deque[_SplitRecord] = deque()
    for row in rows:
        held.append(row)
        if len(held) > n_rows:
            yield held.popleft()


def _fault(record: str, cells: list[str], header: list[str], width: int, dialect: Dialect) -> str:
    if not dialect.is_closed(record):
        return (
            "a quote does not close on it. Under DP each line counts as a row of its own, so mend "
            "it, or pass --multiline if cells do span lines"
        )
    if any(cells[width:]):
        return "it has too many cells"
    if cells == header:
        return "it repeats the columns' names"
    if dialect.hides_empty_cell(record, width):
        return _UNCLEAR
    if len(cells) < width and not any(map(NUMERAL.fullmatch, cells)):
        return "it has too few cells and no number, like a piece of a text"
    return ""


def numbered(text: Iterable[str], options: ReadOptions) -> Iterator[Record]:
    """The lines below the skipped ones, with no byte-order mark."""
    rest = iter(text)
    lines = enumerate(chain([next(rest, "").removeprefix("\ufeff")], rest), start=1)
    for _ in islice(records(lines, Dialect(options.separator)), options.skip_rows):
        pass
    return lines
