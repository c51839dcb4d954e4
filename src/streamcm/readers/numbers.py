"""Numbers, with either decimal mark, thousands separators and currency signs."""

import functools
import string

import pyarrow as pa
import pyarrow.compute as pc

from streamcm.errors import RowError
from streamcm.readers.text import Survey, is_text, present, refuse, try_cast

_GAPS = " '’\u00a0\u202f\u2009"
_SIGNS = "$€£¥￥₹₩₽₺₪₫₴₦₱฿"
_CURRENCY = r"(?:[A-Z]{1,2}\$|[A-Z]{3}|kr\.?|zł|Kč|Ft)"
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
        if plain is not None and (not _may_hold(text, ".") or self._mark == "."):
            return plain
        bare = _bare(text)
        mark = self._mark if _may_hold(bare, ".,") else "."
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


def _may_hold(text: pa.Array, characters: str) -> list[str]:
    """Those of the characters that are anywhere in the array's memory: far quicker than by row."""
    memory = bytes(text.buffers()[2] or b"")
    return [character for character in characters if character.encode() in memory]


def _bare(text: pa.Array) -> pa.Array:
    """The numbers without spaces and currencies around them."""
    text = pc.utf8_trim(present(text), _SIGNS + _GAPS)
    if _may_hold(text, "−"):
        text = pc.replace_substring(text, "−", "-")
    if _may_hold(text, string.ascii_uppercase + "kz"):
        text = pc.replace_substring_regex(text, _AROUND, r"\1\2")
    return text


def _to_float(bare: pa.Array, mark: str) -> pa.Array:
    digits = bare
    for separator in _may_hold(bare, _OTHER[mark] + _GAPS):
        digits = pc.replace_substring(digits, separator, "")
    if _may_hold(bare, "eE"):  # beside an exponent either mark is a decimal one
        digits = pc.if_else(pc.match_substring(bare, "e", ignore_case=True), bare, digits)
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())
