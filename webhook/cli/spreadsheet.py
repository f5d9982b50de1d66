"""Tables as spreadsheets save them. The separator, the decimal mark and the order of a date vary by country."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

_SEPARATORS = ",;\t"
# By its decimal mark: a number as it may be written, with the other mark only between groups of three digits.
_WRITTEN = {
    mark: re.compile(rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{other}\s']\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
_NUMBER = re.compile(r"[-+]?[\d.,\s']+([eE][-+]?\d+)?")
_LOCAL_DATE = re.compile(
    r"(\d{1,4})[/.-](\d{1,2})[/.-](\d{1,4}),?(?:\s+(\d{1,2}):(\d\d)(?::(\d\d))?\s*([ap]m)?)?", re.IGNORECASE
)
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_UNITS = re.compile(r"(?:(\d+)d)? *(?:(\d+)h)? *(?:(\d+)m)? *(?:(\d+)s)?", re.IGNORECASE)

Reader = Callable[[str], float]  # Raises ValueError.


class Table:
    """Raises csv.Error."""

    def __init__(self, text: str) -> None:
        lines = io.StringIO(text, newline="")
        skipped = 0
        # Excel's note of the separator, or rows left empty above the table.
        while (header := lines.readline()) and (header.startswith("sep=") or not header.strip(_SEPARATORS + '" \r\n')):
            skipped += 1
        self.separator = max(_SEPARATORS, key=header.count)
        self.columns = [cell.strip().lower() for cell in next(csv.reader([header], delimiter=self.separator), [])]
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        rows = ((skipped + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader)
        self.rows = [(line, row) for line, row in rows if any(row)]

    def cells(self, *columns: str) -> Iterator[str]:
        places = [self.columns.index(column) for column in columns if column in self.columns]
        return (row[place] for _, row in self.rows for place in places if place < len(row))


def number_reader(cells: Iterable[str], separator: str) -> Reader:
    """One cell may not tell a decimal comma from a thousands comma, but a table is written one way throughout."""
    marked = [cell for cell in cells if not cell.isdecimal() and _NUMBER.fullmatch(cell)]
    marks = ",." if separator == ";" else ".,"
    mark = max(marks, key=lambda each: sum(1 for cell in marked if _WRITTEN[each].fullmatch(cell)))

    def read(cell: str) -> float:
        if not _WRITTEN[mark].fullmatch(cell):
            raise ValueError(cell)
        return float(cell if cell.isdecimal() else re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(",", "."))

    return read


def span_reader(number: Reader) -> Reader:
    """Seconds, 1:30:00 or 1h30m."""

    def read(cell: str) -> float:
        if match := cell and (_CLOCK.fullmatch(cell) or _UNITS.fullmatch(cell)):
            return sum(float(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
        return number(cell)

    return read


def moment_reader(cells: list[str], number: Reader) -> Reader:
    """Seconds or dates. Where a date's parts could be in several orders, the shortest history is the right one."""
    dated = [cell for cell in cells if _LOCAL_DATE.fullmatch(cell)]
    if not any(_LOCAL_DATE.fullmatch(cell) or not _NUMBER.fullmatch(cell) for cell in cells[:1]):
        return number

    def span(order: str) -> tuple[int, float]:
        moments = []
        for cell in dated:
            try:
                moments.append(timestamp(cell, order))
            except ValueError:
                continue
        return -len(moments), max(moments, default=0.0) - min(moments, default=math.inf)

    order = min(("mdy", "dmy", "ymd"), key=span)
    return lambda cell: timestamp(cell, order)


def timestamp(text: str, order: str = "ymd") -> float:
    """UTC, unless it says otherwise. Raises ValueError."""
    if match := _LOCAL_DATE.fullmatch(text):
        *date, hour, minute, seconds = (int(part or 0) for part in match.groups()[:6])
        year, month, day = (date[("ymd" if len(match[1]) == 4 else order).index(part)] for part in "ymd")
        year += 2000 * (year < 100)
        hour = hour % 12 + 12 * (match[7].lower() == "pm") if match[7] else hour
        return datetime(year, month, day, hour, minute, seconds, tzinfo=UTC).timestamp()
    moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
