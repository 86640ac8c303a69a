"""The terms of a formula as text, and a formula that is written in terms of another with a dot.

The parser sees a placeholder for each variable, call and random effect, so the text that comes back is the
caller's own, and a new kind of term needs nothing here.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxcat.errors import listed
from jaxcat.frames.formula import parse, split_at, split_formula
from jaxcat.frames.syntax import QUOTED, powers, rewrite

_DOT = re.compile(r"(?<![\w.)\]`])\.(?![\w.])")
_NAME = re.compile(r"(?:[^\W\d]|\.[^\W\d])[\w.]*")
_PLACEHOLDER = re.compile(r"_factor(\d+)_")
_POWER = re.compile(r"_factor\d+_\s*(\*\*|\^)\s*\d+(\.\d+)?")


class Term(NamedTuple):
    """A term as it is written. `key` is the same for any spacing and any order of its factors."""

    text: str
    key: frozenset[str]


def joined(terms: Iterable[Term], has_intercept: bool) -> str:
    """The right side of a formula that has these terms."""
    return " + ".join(["0"] * (not has_intercept) + [term.text for term in terms]) or "1"


def _key(factor: str) -> str:
    """A factor without what may differ between two spellings of it: spaces, and kinds of quotes."""
    return rewrite(factor, lambda code: "".join(powers(code).split()), str).replace('"', "'")


def _closing(masked: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`."""
    depth = 0
    for end in range(start, len(masked)):
        depth += (masked[end] in "([{") - (masked[end] in ")]}")
        if not depth:
            return end + 1
    return len(masked)


def _factor_end(text: str, masked: str, start: int) -> int:
    """Where the variable, call or random effect at `start` ends. It is `start` if none begins there."""
    if masked[start] == "(":
        end = _closing(masked, start)
        return end if len(split_at(text[start + 1 : end - 1], "|")) > 1 else start
    if masked[start] == "{":
        return _closing(masked, start)
    if (name := _NAME.match(masked, start)) is None or masked[start - 1 : start].isdigit():
        return start
    end = name.end()
    while rest := re.match(r"\s*(?=[(\[])", masked[end:]):
        end = _closing(masked, end + rest.end())
        end = attribute.end() if (attribute := _NAME.match(masked, end)) else end
    return end


class _Factors:
    """The factors that some formulas have, each with a placeholder."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers: dict[str, int] = {}

    def placeholder(self, factor: str) -> str:
        if (number := self._numbers.setdefault(_key(factor), len(self.texts))) == len(self.texts):
            self.texts.append(factor)
        return f"_factor{number}_"

    def hidden(self, text: str, dot: str) -> str:
        """A right side with placeholders for its factors, and with `dot` in the place of a lone dot."""
        masked = QUOTED.sub(lambda match: "_" * len(match[0]), text)
        parts, start = [], 0
        while start < len(text):
            if (end := _factor_end(text, masked, start)) > start:
                parts.append(self.placeholder(text[start:end]))
            else:
                parts.append(dot if _DOT.match(masked, start) else text[start])
            start = max(end, start + 1)
        return "".join(parts)

    def shown(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self.texts[int(match[1])], text)

    def terms(self, hidden: str) -> tuple[list[Term], bool]:
        """The terms of a right side that has placeholders, and whether it has an intercept."""
        try:
            parsed = parse(hidden, ())
        except ValueError as error:
            raise ValueError(self.shown(str(error))) from None
        found: dict[frozenset[str], Term] = {}
        for factors in filter(None, parsed.terms):
            texts = [self.shown(factor) for factor in factors]
            found.setdefault(key := frozenset(map(_key, texts)), Term(":".join(texts), key))
        return sorted(found.values(), key=stands_alone), () in parsed.terms


def stands_alone(term: Term) -> bool:
    """Whether a term is an offset or a random effect, which is part of no interaction."""
    return any(factor.startswith(("offset(", "(")) for factor in term.key)


def _bracketed(placeholders: Sequence[str]) -> str:
    """A sum in brackets. The parser would read a single term in them as a variable, and square it."""
    return f"({' + '.join(list(placeholders) * (2 if len(placeholders) == 1 else 1)) or 1})"


def has_dot(formula: str) -> bool:
    """Whether a lone dot stands among the terms of a formula."""
    return "\0" in _Factors().hidden(split_formula(formula)[1], "\0")


def terms_of(formula: str, columns: Iterable[str] = ()) -> tuple[list[Term], bool]:
    """The terms of a formula in which a dot stands for `columns`, and whether it has an intercept.

    >>> [term.text for term in terms_of("y ~ (1 | g) + a * log(b)")[0]]
    ['a', 'log(b)', 'a:log(b)', '(1 | g)']
    """
    factors = _Factors()
    names = [factors.placeholder(name if name.isidentifier() else f"`{name}`") for name in columns]
    return factors.terms(factors.hidden(split_formula(formula)[1], _bracketed(names)))


def with_response(response: str | None, right: str) -> str:
    return f"~ {right}" if response is None else f"{response} ~ {right}"


def written_out(formula: str, columns: Iterable[str]) -> str:
    """A formula with the `columns` that its dot stands for, if it has one."""
    if not has_dot(formula):
        return formula
    return with_response(split_formula(formula)[0], joined(*terms_of(formula, columns)))


def _removals(hidden: str) -> Iterator[tuple[str, str]]:
    """For each minus sign, the sum that stands before it, and what it takes from that."""
    starts = [0]
    for at, character in enumerate(hidden):
        if character == "(":
            starts.append(at + 1)
        elif character == ")":
            starts.pop()
        elif character == "-":
            end = at + 1
            while end < len(hidden) and hidden[end] not in "+-)":
                end = _closing(hidden, end)
            yield hidden[starts[-1] : at].strip(" +") or "1", hidden[at + 1 : end].strip() or "1"


def _updated_terms(old: str, new: str) -> str:
    factors, (terms, has_intercept) = _Factors(), terms_of(old)
    crossed = [factors.hidden(term.text, "") for term in terms if not stands_alone(term)]
    alone = [factors.hidden(term.text, "") for term in terms if stands_alone(term)]
    hidden = factors.hidden(new, _bracketed(crossed) if crossed or has_intercept else "0")
    # The old formula's `x**2` has become the one factor `I(x ** 2)`, and the new one's must be the same.
    hidden = _POWER.sub(lambda match: factors.placeholder(factors.terms(match[0])[0][0].text), hidden)
    hidden = " + ".join(["0"] * (not has_intercept) + [*alone, hidden])
    result = joined(*factors.terms(hidden))
    for before, removed in _removals(hidden):
        present = {term.key for term in factors.terms(before)[0]}
        if absent := [term.text for term in factors.terms(removed)[0] if term.key not in present]:
            raise ValueError(
                f"The formula has no term {absent[0]!r} to remove. Its terms are "
                f"{listed((term.text for term in terms), 20) or 'the intercept alone'}."
            )
    return result


def updated(old: str, new: str) -> str:
    """The formula `new`, in which a dot stands for the same side of `old`, as does a missing response.

    >>> updated("y ~ a * b + (1 | g)", ". ~ . - a:b + s(x)")
    'y ~ a + b + s(x) + (1 | g)'
    >>> updated("y ~ a + b + offset(t)", "log(.) ~ .^2")
    'log(y) ~ a + b + a:b + offset(t)'
    """
    (response, _), (left, right) = split_formula(old), split_formula(new)
    if left is not None and (response is not None or left != "."):
        response = rewrite(left, lambda text: _DOT.sub(lambda _: response or ".", text))
    return with_response(response, _updated_terms(old, right) if has_dot(new) else right)
