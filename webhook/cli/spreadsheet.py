"""Tables as spreadsheets save them. The separator, the decimal mark and the order of a date vary by country."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

_SEPARATORS = ",;\t"
_GROUPED_BY_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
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
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        rows = ((skipped + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader)
        self.rows = [(line, row) for line, row in rows if any(row)]

    def cells(self, *columns: str) -> Iterator[str]:
        places = [self.columns.index(column) for column in columns if column in self.columns]
        return (row[place] for _, row in self.rows for place in places if place < len(row))


def number_reader(cells: Iterable[str], separator: str) -> Reader:
    """One cell may not tell a decimal comma from a thousands comma, but a table is written one way throughout."""
    marked = [cell for cell in cells if not cell.isdecimal() and _NUMBER.fullmatch(cell)]
    commas = [cell for cell in marked if "," in cell]
    by_comma = (
        any(cell.count(".") > 1 for cell in marked)
        or not all(map(_GROUPED_BY_COMMAS.fullmatch, commas))
        or (separator == ";" and any(commas) and not any(cell.count(",") > 1 or "." in cell for cell in commas))
    )
    marks = str.maketrans({".": None, ",": "."} if by_comma else {",": None})

    def read(cell: str) -> float:
        value = float(cell if cell.isdecimal() else re.sub(r"[\s']", "", cell).translate(marks))
        if not (abs(value) < 1e15 and _NUMBER.fullmatch(cell)):
            raise ValueError(cell)
        return value

    return read


def span_reader(number: Reader) -> Reader:
    """Seconds, 1:30:00 or 1h30m."""

    def read(cell: str) -> float:
        if match := cell and (_CLOCK.fullmatch(cell) or _UNITS.fullmatch(cell)):
            return sum(float(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
        return number(cell)

    return read


def moment_reader(cells: list[str], number: Reader) -> Reader:
    """Seconds or dates. Where day and month could be either way round, the history is the shorter of the two."""
    dated = [cell for cell in cells if _LOCAL_DATE.fullmatch(cell)]
    if not any(_LOCAL_DATE.fullmatch(cell) or not _NUMBER.fullmatch(cell) for cell in cells[:1]):
        return number

    def span(day_first: bool) -> tuple[int, float]:
        moments = []
        for cell in dated:
            try:
                moments.append(timestamp(cell, day_first))
            except ValueError:
                continue
        return -len(moments), max(moments, default=0.0) - min(moments, default=math.inf)

    day_first = min((False, True), key=span)
    return lambda cell: timestamp(cell, day_first)


def timestamp(text: str, day_first: bool = False) -> float:
    """UTC, unless it says otherwise. Raises ValueError."""
    if match := _LOCAL_DATE.fullmatch(text):
        first, second, third, hour, minute, seconds = (int(part or 0) for part in match.groups()[:6])
        day, month = (first, second) if day_first else (second, first)
        year, month, day = (first, second, third) if len(match[1]) == 4 else (third + 2000 * (third < 100), month, day)
        hour = hour % 12 + 12 * (match[7].lower() == "pm") if match[7] else hour
        return datetime(year, month, day, hour, minute, seconds, tzinfo=UTC).timestamp()
    moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
