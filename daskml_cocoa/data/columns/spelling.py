"""Whether text stands for numbers or dates, as it does in any CSV file, or for levels."""

import datetime
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse, repeat
from typing import NoReturn

import numpy as np

from daskml_cocoa._typing import Array

from .levels import BOOLEANS, NUMBERS
from .times import INSTANTS, LOCAL_DATES, Times, common_zone

FLAGS, LEVELS, PROSE = "booleans", "strings or categories", "free text"

#: So few values lose nothing as levels if they repeat. School grades have 15.
_FEW = 20
#: Distinct values from which shares are judged, to within about 1.5%.
_SAMPLE = 1000
#: A column is "mostly" numbers or dates with this share of its distinct values.
_MOSTLY = 0.8
#: Amounts have a "2.50" beside a "2.5" by accident. Codes have such spellings throughout.
_CODED_SHARE = 0.01
#: Beyond this share, values such as "V45.81" are no slips among amounts.
_IDENTIFIER_SHARE = 0.05
#: A level with this many rows is learnt well, and the encoder does not pool it.
_MANY_ROWS = 10
_CODE_DIGITS = 15  # at most, which a float holds
#: Amounts come in a few units, such as K, M and B. The streets of addresses are many.
_FEW_UNITS = 5

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_TWO_DIGIT_DAY = r"(?:0[1-9]|[12]\d|3[01])"
_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_ISO_DAY = rf"\d{{4}}[-/](?:0[1-9]|1[0-2])[-/]{_TWO_DIGIT_DAY}"
_ISO_TIME = r"[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_OTHER_DAY = "|".join(
    [
        rf"{_DAY}[-/.]{_DAY}[-/.](?:1[89]|2\d|99)\d\d",
        rf"{_DAY}/{_DAY}/\d\d|{_TWO_DIGIT_DAY}[-.]{_TWO_DIGIT_DAY}[-.]\d\d",
        rf"(?:1[89]|2\d)\d\d[-/.]{_DAY}[-/.]{_DAY}",
        rf"{_DAY}(?:st|nd|rd|th)?[-/ ]?{_MONTH}[-/, ]*\d\d(?:\d\d)?",
        rf"{_MONTH}[-/ ]+{_DAY}(?:st|nd|rd|th)?[-/, ]+\d\d(?:\d\d)?",
    ]
)
_GROUPED = (
    r"\d{1,3}(?:,\d{2,3})*,\d{3}(?:\.\d+)?|\d+,\d+|\d{1,3}(?:\.\d{3})+,\d+"
    r"|\d{1,3}(?:[ '\u2019\xa0\u202f]\d{3})+[.,]\d+"
)
_AMOUNT = rf"[-+\u2212]?(?:{_GROUPED}|\d+\.?\d*|\.\d+)"
_MONEY = r"(?:[A-Z]{0,2}[$\xa2-\xa5\u20a0-\u20bf]|USD|EUR|GBP) ?"
_UNIT = r"[A-Za-z\xb0\xb5][A-Za-z/.\xb2\xb3]{0,9}"
_ENTRY = r"(?:np\.\w+\()?[-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf)\)?"
_ENTRIES = rf"\s*{_ENTRY}(?:[,\s]+{_ENTRY})+\s*"
# The first form that matches the whole of a value is its own.
_FORMS = {
    "blank": r"|nan|NaN|NAN|NaT",
    "flag": "|".join(BOOLEANS),
    "padded": r"[-+]?0\d+(?:\.\d*)?",
    "whole": r"[-+]?(?:\d+|(?i:inf|infinity))",
    "decimal": r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]\d+)",  # "12e45" is a code
    "date": rf"{_ISO_DAY}(?:{_ISO_TIME})?",
    "instant": rf"{_ISO_DAY}{_ISO_TIME} ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)",
    "other_date": rf"(?:[A-Za-z]{{3,9}},? )?(?:{_OTHER_DAY})(?:[,:]?[ T]?\d\d?:\d\d.{{0,24}})?",
    "amount": (
        rf"[-+]?{_MONEY}{_AMOUNT}|{_AMOUNT} ?(?:%|{_MONEY})|[-+]?(?:{_GROUPED})"
        rf"|(?:{_MONEY})?\((?:{_MONEY})?{_AMOUNT}%?\)|\u2212{_AMOUNT}"
    ),
    "duration": r"-?\d+ days?,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?",
    "period": (  # a month, quarter or week, or a time of day
        rf"(?:1[89]|20)\d\d(?:[-/M](?:0[1-9]|1[0-2])|[- ]?(?:Q[1-4]|W\d\d|{_MONTH}))"
        rf"|{_ISO_DAY}/{_ISO_DAY}|(?:0[1-9]|1[0-2])/(?:19|20)\d\d"
        rf"|{_MONTH}[-, ]+(?:19|20)\d\d|\d\d?:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
    ),
    "measure": (  # but not "12A", which is a seat or a flat
        rf"(?:{_MONEY})?(?:{_AMOUNT}(?: {_UNIT}|[kKMBm]|[a-z]{{2,3}}|[KMGT]B|\xb0[CF]?)"
        rf"|[-+]?\d+\.\d+{_UNIT})"
    ),
    "vector": rf"\[{_ENTRIES}\]|\({_ENTRIES}\)",
    "prose": r"\S+\s+\S+\s+\S+\s.+",
    "word": r"\D+|#.*|[<>~]=? ?[\d.]+|\d+\+",  # such as "?", "#DIV/0!" and "<5"
    "identifier": r".+",
}
_FORM = re.compile(
    "|".join(f"(?P<{form}>{pattern})" for form, pattern in _FORMS.items()), re.DOTALL | re.ASCII
)
_DIGITS_AS_ONES = str.maketrans("023456789", "1" * 9)
_OFFSET = re.compile(r"(?<=:\d\d)(\.\d+)? ?(Z|UTC|[-+][\d:]+)$", re.MULTILINE)
_HAS_DIGIT = re.compile("[0-9]").search
_IS_WHOLE = re.compile(r"\d+", re.ASCII).fullmatch
_WORDS = {**BOOLEANS, "": np.nan, "NaT": np.nan}
_NUMERALS = frozenset({"padded", "whole", "decimal"})
_READABLE = {FLAGS: {"flag"}, NUMBERS: _NUMERALS, LOCAL_DATES: {"date"}, INSTANTS: {"instant"}}


@dataclass(frozen=True)
class Spelling:
    """The forms of a column's distinct texts. Its meaning is the same however rows are divided."""

    examples: Mapping[str, str] = field(default_factory=dict)  # a text of each form
    lowest: tuple[tuple[int, str], ...] = ()  # the lowest hashes, with their texts: the sample
    rows: Mapping[str, int] = field(default_factory=dict)  # of each text in the sample

    @classmethod
    def of(cls, texts: Sequence[str], rows: Sequence[int], alike: bool = False) -> "Spelling":
        """From texts and the rows of each. With `alike`, all have one form, or are blank."""
        hashes = _hashes(texts)
        limit = np.partition(hashes, _SAMPLE)[_SAMPLE] if len(texts) > _SAMPLE else np.inf
        (chosen,) = np.nonzero(hashes <= limit)
        pairs = zip(hashes[chosen].tolist(), map(texts.__getitem__, chosen.tolist()), strict=True)
        sample = sorted(set(pairs))[:_SAMPLE]
        if alike:
            examples = _examples([max(texts, key=lambda text: len(text.strip()))])
        else:
            examples = _examples(text for _, text in sample[:_FEW])
            if "identifier" not in examples:
                examples |= _examples(_doubtful(texts, examples))
        counts = Counter[str]()
        for at in chosen.tolist():
            counts[texts[at]] += rows[at]
        return cls(examples, tuple(sample), counts)

    @classmethod
    def merge(cls, parts: Sequence["Spelling"]) -> "Spelling":
        examples = {form: text for part in parts for form, text in part.examples.items()}
        sample = sorted({entry for part in parts for entry in part.lowest})[:_SAMPLE]
        rows = Counter[str]()
        for part in parts:
            rows.update(part.rows)
        return cls(examples, tuple(sample), {text: rows[text] for _, text in sample})

    @cached_property
    def sample(self) -> list[tuple[int, str, str]]:
        """With each text's form, which is dear to find, and needed only for the whole column."""
        return [(code, text, _form(text)) for code, text in self.lowest]

    @property
    def _forms(self) -> set[str]:
        return {*self.examples, *(form for _, _, form in self.sample)} - {"blank"}

    @property
    def readable_as(self) -> str | None:
        """What all of the text can be read as, if anything."""
        forms = self.examples.keys()
        return next((kind for kind, own in _READABLE.items() if forms and forms <= own), None)

    def is_few(self, n_rows: int) -> bool:
        return len(self.lowest) <= min(_FEW, n_rows / 2)

    def meaning(self, n_rows: int, label: str) -> str:
        """What the text stands for. Numbers and dates that cannot be read safely are refused."""
        readable = self.readable_as
        if readable not in (None, NUMBERS):
            return str(readable)
        if self.is_few(n_rows) or not self.examples:
            return LEVELS
        texts = {text.strip(): form for _, text, form in self.sample if form != "blank"}
        forms = Counter(texts.values())

        def share(*wanted: str) -> float:
            return sum(forms[form] for form in wanted) / forms.total()

        numerals = [_exact(text) for text, form in texts.items() if form in _NUMERALS]
        n_merged = sum(count - 1 for number, count in Counter(numerals).items() if number)
        coded = forms["padded"] >= _CODED_SHARE * len(texts)
        coded |= not forms["amount"] and self._are_repeated_codes()
        if readable == NUMBERS:
            coded |= n_merged >= _CODED_SHARE * len(texts)
            return NUMBERS if "decimal" in self.examples and not coded else LEVELS
        if share("vector") >= _MOSTLY:
            self._refuse(label, "vectors", ["vector"], "Give each entry a column of its own")
        if len(self.sample) <= _FEW:
            return LEVELS
        if share("date", "instant", "other_date") >= _MOSTLY:
            usual = max(("date", "instant"), key=forms.__getitem__)
            self._refuse(label, "dates", self._other_than({usual}), "Convert it with to_datetime")
        if share("duration") >= _MOSTLY:
            self._refuse(label, "durations", ["duration"], "Convert it with to_timedelta")
        # Values that repeat serve well as levels. A small table needs fewer rows of each.
        rows_each = n_rows / self._n_distinct()
        seldom = rows_each < min(_MANY_ROWS, max(2, n_rows / 100))
        if share("period") >= _MOSTLY and seldom:
            remedy = "Convert it with to_datetime, to_timedelta or dt.to_timestamp"
            self._refuse(label, "times", ["period"], remedy)
        remedy = "Convert it to numbers, for example with str.replace and to_numeric"
        units = {re.split(r"\d ?", text)[-1] for text, form in texts.items() if form == "measure"}
        measured = share("measure") > _IDENTIFIER_SHARE and len(units) <= _FEW_UNITS
        if measured and share("measure", "amount", *_NUMERALS) >= _MOSTLY and seldom and not coded:
            self._refuse(label, "amounts with units", ["measure"], remedy)
        coded |= share("identifier", "measure") > _IDENTIFIER_SHARE
        # Whole numbers beside any such value as "60601-1234" are identifiers themselves.
        coded |= "identifier" in self.examples and not (forms["decimal"] or forms["amount"])
        if share("amount", *_NUMERALS) >= _MOSTLY and not coded:
            self._refuse(label, NUMBERS, self._other_than(_NUMERALS), remedy)
        return PROSE if share("prose") >= 0.5 and rows_each < 2 else LEVELS

    def _are_repeated_codes(self) -> bool:
        """Whether the numerals look like postcodes or diagnoses, and lose nothing as levels.

        Those have one number of digits before any point, three or more. So may amounts such as
        heights, but with fractions they have rare extremes, or else are a run of multiples.
        """
        rows = {text: self.rows[text] for _, text, form in self.sample if form in _NUMERALS}
        widths = {len(text.strip().partition(".")[0]) for text in rows}
        plain = all(text.strip().replace(".", "").isdigit() for text in rows)
        if len(widths) != 1 or not 3 <= min(widths) <= _CODE_DIGITS or not plain:
            return False
        if "decimal" not in self._forms:
            return sum(rows.values()) >= _MANY_ROWS * len(rows)
        values = np.unique(parse_numbers(list(rows)))
        steps = values / np.diff(values).min(initial=np.inf)
        even = np.allclose(steps, round(steps[0]) + np.arange(len(steps)), rtol=0, atol=1e-3)
        return min(rows.values()) >= _MANY_ROWS and len(self.sample) < _SAMPLE and not even

    def _n_distinct(self) -> float:
        """Beyond the sample, an estimate from how closely its hashes lie."""
        if len(self.sample) < _SAMPLE:
            return len(self.sample)
        return _SAMPLE * 2**32 / (self.sample[-1][0] + 1)

    def _other_than(self, forms: frozenset[str] | set[str]) -> list[str]:
        return [form for form in _FORMS if form in self._forms and form not in forms]

    def _refuse(self, label: str, what: str, forms: list[str], remedy: str) -> NoReturn:
        cell = min(
            [t for _, t, form in self.sample if form == forms[0]] or [self.examples[forms[0]]]
        )
        raise ValueError(
            f"Column {label} of X seems to hold {what}, but a cell such as "
            f"{cell[:60]!r} cannot be read safely. {remedy}, or use "
            'astype("category") if its values are only labels.'
        )


def parse_numbers(texts: Sequence[str]) -> Array:
    """Blanks are NaN, and the words for true and false 1 and 0. Other words are a ValueError."""
    return np.array([_WORDS[t] if t in _WORDS else float(t) for t in map(str.strip, texts)], float)


def parse_dates(texts: Sequence[str]) -> Times | None:
    """None unless all are blank or ISO 8601 dates, either all with an offset or all without."""
    if _pattern_of(texts[0]) not in ("blank", "date", "instant"):
        return None
    lines = "\n".join(map(str.strip, texts))  # which are quicker handled all at once
    # Many dates have few shapes. NumPy then checks the digits.
    forms = _examples(set(lines.translate(_DIGITS_AS_ONES).split("\n")), _pattern_of).keys()
    if not (forms <= {"date"} or forms <= {"instant"}) or lines.count("\n") >= len(texts):
        return None
    lines = lines.replace("/", "-").replace("NAN", "").replace("NaN", "").replace("nan", "")
    try:
        if "instant" in forms:
            return _instants(lines)
        return Times(_local_dates(lines))
    except ValueError:  # such as the thirtieth of February
        return None


def _local_dates(lines: str) -> Array:
    dates = np.array(lines.split("\n"), "M8[us]")
    if (dates < np.datetime64("0001-01-01", "us")).any():
        raise ValueError("there is no year 0")
    return dates


def _instants(lines: str) -> Times:
    *pieces, rest = _OFFSET.split(lines)  # the text up to each fraction and offset, and those
    suffixes = pieces[2::3]
    zones = {
        suffix: datetime.datetime.fromisoformat(f"2000-01-01T00:00{suffix.replace('UTC', 'Z')}")
        for suffix in set(suffixes)
    }
    del pieces[2::3]
    dates = _local_dates("".join([*filter(None, pieces), rest]))
    minute, none = datetime.timedelta(minutes=1), datetime.timedelta()
    offsets = {suffix: (at.utcoffset() or none) // minute for suffix, at in zones.items()}
    dates[~np.isnat(dates)] -= np.array(list(map(offsets.get, suffixes)), "m8[m]")
    return Times(dates, common_zone(frozenset(str(at.tzinfo) for at in zones.values())))


def _pattern_of(text: str) -> str:
    match = _FORM.fullmatch(text.strip())
    assert match is not None
    return str(match.lastgroup)


def _form(text: str) -> str:
    form = _pattern_of(text)
    return "other_date" if form in ("date", "instant") and parse_dates([text]) is None else form


def _examples(texts: Iterable[str], form_of: Callable[[str], str] = _form) -> dict[str, str]:
    """A text of each form, up to the first identifier, after which only the sample decides."""
    examples: dict[str, str] = {}
    for text in texts:
        examples[form := form_of(text)] = text
        if form == "identifier":
            break
    examples.pop("blank", None)
    return examples


def _doubtful(texts: Sequence[str], examples: Mapping[str, str]) -> Iterable[str]:
    """Without the plain words or whole numbers, once there is an example of such."""
    if "word" in examples:
        texts = list(filter(_HAS_DIGIT, texts)) if _HAS_DIGIT("".join(texts)) else []
    return filterfalse(_IS_WHOLE, texts) if "whole" in examples else texts


def _exact(numeral: str) -> int | float:
    """Long identifiers have more digits than a float."""
    return int(numeral) if numeral.isdigit() and len(numeral) < 100 else float(numeral)


def _hashes(texts: Sequence[str]) -> Array:
    """The same in every process, and for "1.1" and "1.10", so that both are sampled or neither."""
    trimmed = map(str.rstrip, map(str.strip, texts), repeat("0."))
    codes = list(map(zlib.crc32, map(str.encode, trimmed, repeat("utf-8"), repeat("replace"))))
    # A checksum alone is far from uniform on similar texts.
    return np.array(codes, np.uint32) * np.uint32(2_654_435_761)
