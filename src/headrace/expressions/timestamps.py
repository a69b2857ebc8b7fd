"""Timestamps as .NET reads and prints them, to the tenth of a microsecond."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{6}(\d))?)?|$)")
_DATES = ("%m/%d/%Y", "%Y/%m/%d", "%Y-%m-%d", "%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y")
_DATES_IN_WORDS = ("%B %d, %Y", "%b %d, %Y", "%A, %B %d, %Y", "%a, %d %b %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%z")

_ROUND_TRIP = "yyyy-MM-ddTHH:mm:ss.fffffffK"
_FIXED_FORMATS = {
    "o": _ROUND_TRIP,
    "O": _ROUND_TRIP,
    "r": "ddd, dd MMM yyyy HH:mm:ss 'GMT'",
    "R": "ddd, dd MMM yyyy HH:mm:ss 'GMT'",
    "s": "yyyy-MM-ddTHH:mm:ss",
    "u": "yyyy-MM-dd HH:mm:ssZ",
}
_US_FORMATS = {
    "d": "M/d/yyyy",
    "D": "dddd, MMMM d, yyyy",
    "f": "dddd, MMMM d, yyyy h:mm tt",
    "F": "dddd, MMMM d, yyyy h:mm:ss tt",
    "g": "M/d/yyyy h:mm tt",
    "G": "M/d/yyyy h:mm:ss tt",
    "m": "MMMM d",
    "M": "MMMM d",
    "t": "h:mm tt",
    "T": "h:mm:ss tt",
    "U": "dddd, MMMM d, yyyy h:mm:ss tt",
    "y": "MMMM yyyy",
    "Y": "MMMM yyyy",
}
_FORMAT_PIECE = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)|%|(\.?F+|K|([dfghHmMstyz])\5*)""", re.S)
US = "en-US"


@dataclass(frozen=True)
class Timestamp:
    time: datetime
    """In UTC, or without a zone."""
    tick: int = 0
    """The seventh digit of the second's fraction, which datetime lacks."""

    @classmethod
    def parse(cls, text: str) -> Timestamp:
        text = text.strip()
        if iso := _ISO.match(text):
            with suppress(ValueError):
                return cls._of(datetime.fromisoformat(text), int(iso[1] or 0))
        for pattern in (day + time for day in _DATES + _DATES_IN_WORDS for time in _TIMES):
            with suppress(ValueError):
                return cls._of(datetime.strptime(text.replace(" GMT", "Z"), pattern), 0)
        raise ValueError(
            f"'{text[:40]}' is not a timestamp. Write it as 2024-03-15T13:00:00Z or 03/15/2024."
        )

    @classmethod
    def _of(cls, time: datetime, tick: int) -> Timestamp:
        return cls(time.astimezone(UTC) if time.tzinfo else time, tick)

    @property
    def ticks(self) -> int:
        elapsed = self.time.replace(tzinfo=None) - datetime.min
        return elapsed // timedelta(microseconds=1) * 10 + self.tick

    def format(self, pattern: str = "o", locale: str = US) -> str:
        """Print by a standard (one letter) or custom .NET format."""
        pattern = pattern or "G"
        if pattern in _FIXED_FORMATS:
            pattern, locale = _FIXED_FORMATS[pattern], US
        elif pattern in _US_FORMATS and locale.lower() == US.lower():
            pattern = _US_FORMATS[pattern]
        elif len(pattern) == 1:
            raise ValueError(
                f"'{pattern}' is not a standard format that is known for {locale}. "
                f"Spell the format out, as in 'yyyy-MM-dd', or write '%{pattern}' for one field."
            )

        def fill(piece: re.Match[str]) -> str:
            quoted = piece[1] or piece[2] or piece[3] or ""
            return self._field(piece[4], locale) if piece[4] else quoted

        return _FORMAT_PIECE.sub(fill, pattern)

    def _field(self, field: str, locale: str) -> str:
        time, letter, width = self.time, field[-1], len(field.lstrip("."))
        if letter in "fF":
            if width > 7:
                raise ValueError(f"'{field}' asks for more than the 7 digits of a fraction.")
            digits = f"{time.microsecond:06}{self.tick}"[:width]
            if letter == "f":
                return digits
            return ("." * field.startswith(".") + digits).rstrip("0").rstrip(".")
        if letter in "dM" and width > 2:
            return _name(time, letter, "abbreviated" if width == 3 else "wide", locale)
        match letter:
            case "y":
                return str(time.year if width > 2 else time.year % 100).zfill(width)
            case "t":
                return ("AM" if time.hour < 12 else "PM")[:width]
            case "K":
                return "Z" if time.tzinfo else ""
            case "z":  # the service's own clock is in UTC
                return ("+0", "+00", "+00:00")[min(width, 3) - 1]
            case "g":
                return "A.D."
        numbers = (time.month, time.day, time.hour, time.hour % 12 or 12, time.minute, time.second)
        return str(numbers["MdHhms".index(letter)]).zfill(min(width, 2))


def _name(time: datetime, letter: str, width: str, locale: str) -> str:
    from babel import Locale, UnknownLocaleError

    try:
        names = Locale.parse(locale, sep="-")
    except (UnknownLocaleError, ValueError):
        raise ValueError(f"'{locale}' is not a locale. Write it like 'fr-FR'.") from None
    if letter == "M":
        return str(names.months["format"][width][time.month])
    return str(names.days["format"][width][time.weekday()])
