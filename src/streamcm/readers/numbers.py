"""Numbers, with either decimal mark, thousands separators and currency signs."""

import functools
import re
import string

import pyarrow as pa
import pyarrow.compute as pc

from streamcm.errors import RowError, argument
from streamcm.readers.advice import Advice
from streamcm.readers.duck import literal
from streamcm.readers.text import Survey, may_hold, present, refuse
from streamcm.values.columns import is_text, try_cast

_GAPS = " '’\u00a0\u202f\u2009"
_SIGNS = "$€£¥￥₹₩₽₺₪₫₴₦₱฿"
_CURRENCY = r"(?:[A-Z]{1,2}\$|[A-Z]{3}|kr\.?|zł|Kč|Ft)"
_AROUND = rf"^(-?){_CURRENCY}[{_GAPS}]*([-+\d.,])|(\d)[{_GAPS}]*{_CURRENCY}$"
_SAME_CURRENCY = {"€": "EUR", "£": "GBP", "₹": "INR", "US$": "USD"}  # but `$` is many
_AROUND_CURRENCY = f"0123456789.,+-−(){_GAPS}"
_SIGN = re.compile(f"{_CURRENCY}|[{_SIGNS}](?!.*[A-Z]{{3}})")  # in `$5 CAD`, the code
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
# A number that only a decimal point explains.
_is_fraction = re.compile(r"-?(?:0\.\d+|\d+\.(?:\d\d?|\d{4,}))").fullmatch
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Numbers:
    """One column of numbers. Its first value that only one decimal mark explains sets the mark."""

    def __init__(
        self,
        decimal: str | None,
        survey: Survey,
        decimal_point: bool,
        advice: Advice,
        currency: dict[str, str],
    ) -> None:
        """`currency` holds the first one that the column has had, in any of the files."""
        self._decimal, self._survey, self._decimal_point = decimal, survey, decimal_point
        self._advice, self._currency = advice, currency

    def __call__(self, values: pa.Array) -> pa.Array:
        if not is_text(values):
            return values
        text = values.cast(pa.string())
        plain = try_cast(text, pa.float64())
        if plain is not None:
            has_point = "." in (text[0].as_py() or "") or may_hold(text, ".")
            if not has_point or self._mark == ".":
                return plain
        bare = _bare(text)
        mark = self._mark if may_hold(bare, ".,") else "."
        if mark is None:
            self._refuse_ambiguous(text, bare)
        mark = mark or "."
        if (bad := pc.invert(pc.match_substring_regex(bare, _SPELLED[mark]))).true_count:
            row = pc.index(bad, True).as_py()
            raise RowError("", row, text[row].as_py(), self._why_not(bare[row], mark))
        if plain is None:
            self._refuse_second_currency(text, mark)
        return _to_float(bare, mark)

    def _refuse_second_currency(self, text: pa.Array, mark: str) -> None:
        signs = pc.utf8_trim(present(text), _AROUND_CURRENCY).dictionary_encode()
        for entry, sign in enumerate(signs.dictionary.to_pylist()):
            if sign.lower() in ("", "e", "inf", "infinity") or not (match := _SIGN.search(sign)):
                continue
            currency = _SAME_CURRENCY.get(match[0], match[0])
            if (first := self._currency.setdefault(self._advice.name, currency)) != currency:
                query = self._converting(sign, mark)
                reason = f"but other rows are in {first}: convert it at your RATE with {query}"
                refuse(text, pc.equal(signs.indices, entry), reason)

    def _converting(self, sign: str, mark: str) -> str:
        """A query for the rows with this sign. The rest stay text, so a third currency shows."""
        column = self._advice.column
        digits = f"regexp_replace({column}, '[^0-9{mark}]', '', 'g')"
        number = digits if mark == "." else f"replace({digits}, ',', '.')"
        signed = f"if(regexp_matches({column}, '[-−(]'), -1, 1) * {number}::DOUBLE"
        has_sign = f"trim({column}, {literal(_AROUND_CURRENCY)}) = {literal(sign)}"
        return self._advice.replacing(f"if({has_sign}, printf('%.15e', {signed} * RATE), {column})")

    @functools.cached_property
    def _mark(self) -> str | None:
        if self._decimal:
            return self._decimal
        for text in self._survey():
            is_plain = try_cast(text, pa.float64()) is not None
            if is_plain and any(map(_is_fraction, text[:32].drop_null().tolist())):
                return "."  # without the patterns, which Arrow compiles at each call
            bare = _bare(text)
            point, comma = (pc.match_substring_regex(bare, _SPELLED[mark]) for mark in ".,")
            if (row := pc.index(pc.xor(point, comma), True).as_py()) >= 0:
                return "." if point[row].as_py() else ","
        return None

    def _refuse_ambiguous(self, text: pa.Array, bare: pa.Array) -> None:
        bad = pc.match_substring_regex(bare, AMBIGUOUS)
        if self._decimal_point:
            bad = pc.and_(bad, pc.match_substring(bare, ","))
        if bad.true_count:
            refuse(
                text,
                bad,
                "which may be thousands or a fraction: "
                f"name the decimal mark with {argument('decimal', '.')} or {argument('decimal', ',')}",
            )

    def _why_not(self, value: pa.Scalar, mark: str) -> str:
        if not pc.match_substring_regex(value, _SPELLED[_OTHER[mark]]).as_py():
            return "which is not a number"
        who = "`decimal` asks for" if self._decimal else "earlier rows have"
        return f"but {who} a decimal {_NAMES[mark]}"


def _bare(text: pa.Array) -> pa.Array:
    """The numbers without spaces and currencies around them."""
    text = present(text)
    if may_hold(text, "−"):
        text = pc.replace_substring(text, "−", "-")
    if may_hold(text, "(-"):  # a refund may be -$5, ($5) or 5-
        negative = r"^(?:\((.*)\)|(.*\d)-|-(.*))$"
        text = pc.replace_substring_regex(text, negative, r"-\1\2\3")
        text = pc.replace_substring_regex(text, rf"^-[{_SIGNS}][{_GAPS}]*", "-")
    text = pc.utf8_trim(text, _SIGNS + _GAPS)
    if may_hold(text, string.ascii_uppercase + "kz"):
        text = pc.replace_substring_regex(text, _AROUND, r"\1\2\3")
    return text


def _to_float(bare: pa.Array, mark: str) -> pa.Array:
    digits = bare
    for separator in may_hold(bare, _OTHER[mark] + _GAPS):
        digits = pc.replace_substring(digits, separator, "")
    if may_hold(bare, "eE"):  # beside an exponent either mark is a decimal one
        digits = pc.if_else(pc.match_substring(bare, "e", ignore_case=True), bare, digits)
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())
