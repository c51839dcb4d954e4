"""Numbers, with either decimal mark, thousands separators and currency signs."""

import functools

import pyarrow as pa
import pyarrow.compute as pc

from streamcm.errors import RowError
from streamcm.readers.text import Survey, is_text, present, refuse, try_cast

_GAPS = " '’\u00a0\u202f\u2009"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3}|kr\.?|zł|Kč|Ft)"
_AROUND = rf"^{_CURRENCY}[{_GAPS}]*([-+\d.,])|(\d)[{_GAPS}]*{_CURRENCY}$"
_OTHER = {".": ",", ",": "."}
_NAMES = {".": "point", ",": "comma"}
_THOUSANDS = {
    ".": rf"[1-9]\d{{0,2}}(?:[,{_GAPS}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}",  # or Indian lakhs
    ",": rf"[1-9]\d{{0,2}}(?:[.{_GAPS}]\d{{3}})+",
}
_SPELLED = {
    mark: rf"(?i)^[+-]?(?:(?:\d+|{thousands})(?:[{mark}]\d*)?|[{mark}]\d+"
    r"|\d+(?:[.,]\d*)?e[+-]?\d+|nan|inf|infinity)$"
    for mark, thousands in _THOUSANDS.items()
}
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Numbers:
    """One column of numbers. Its first value that only one decimal mark explains sets the mark."""

    def __init__(self, decimal: str | None, survey: Survey, decimal_point: bool) -> None:
        self._decimal, self._survey, self._decimal_point = decimal, survey, decimal_point

    def __call__(self, values: pa.Array) -> pa.Array:
        if not is_text(values):
            return values
        text = values.cast(pa.string())
        plain = try_cast(text, pa.float64())
        if plain is not None and (not _has_point(text) or self._mark == "."):
            return plain
        bare = _bare(text)
        marked = pc.match_substring_regex(bare, "[.,]").true_count
        mark = self._mark if marked else "."
        if mark is None:
            self._refuse_ambiguous(text, bare)
        mark = mark or "."
        if (bad := pc.invert(pc.match_substring_regex(bare, _SPELLED[mark]))).true_count:
            row = pc.index(bad, True).as_py()
            raise RowError("", row, text[row].as_py(), self._why_not(bare[row], mark))
        return _to_float(bare, mark)

    @functools.cached_property
    def _mark(self) -> str | None:
        if self._decimal:
            return self._decimal
        for text in self._survey():
            bare = _bare(text)
            point, comma = (pc.match_substring_regex(bare, _SPELLED[mark]) for mark in ".,")
            if (row := pc.index(pc.xor(point, comma), True).as_py()) >= 0:
                return "." if point[row].as_py() else ","
        return None

    def _refuse_ambiguous(self, text: pa.Array, bare: pa.Array) -> None:
        bad = pc.match_substring_regex(bare, _AMBIGUOUS)
        if self._decimal_point:
            bad = pc.and_(bad, pc.match_substring(bare, ","))
        if bad.true_count:
            refuse(
                text,
                bad,
                "which may be thousands or a fraction: "
                "name the decimal mark with --decimal . or --decimal ,",
            )

    def _why_not(self, value: pa.Scalar, mark: str) -> str:
        if not pc.match_substring_regex(value, _SPELLED[_OTHER[mark]]).as_py():
            return "which is not a number"
        who = "--decimal asks for" if self._decimal else "earlier rows have"
        return f"but {who} a decimal {_NAMES[mark]}"


def _has_point(text: pa.Array) -> bool:
    return b"." in bytes(text.buffers()[2] or b"")


def _bare(text: pa.Array) -> pa.Array:
    """The numbers without spaces and currency signs around them."""
    text = pc.replace_substring(present(text), "−", "-")
    if pc.match_substring_regex(text, r"[^-+\d.,]").true_count:
        return pc.replace_substring_regex(text, _AROUND, r"\1\2")
    return text


def _to_float(bare: pa.Array, mark: str) -> pa.Array:
    # Beside an exponent either mark is a decimal one.
    exponent = pc.match_substring_regex(bare, "[eE]")
    digits = bare
    there = bytes(bare.buffers()[2] or b"")
    for separator in _OTHER[mark] + _GAPS:
        if separator.encode() in there:
            digits = pc.replace_substring(digits, separator, "")
    if exponent.true_count:
        digits = pc.if_else(exponent, bare, digits)
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())
