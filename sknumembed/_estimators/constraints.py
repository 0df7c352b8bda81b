"""The kinds of value that a parameter can take, each with its description for an error message."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Constraint:
    """One kind of value. `text` completes "The parameter must be"."""

    text: str
    accepts: Callable[[Any], Any]


def is_number(value: Any, kind: type = Real) -> bool:
    """Python takes True for 1, but as a rate or a count it is a mistake."""
    return isinstance(value, kind) and not isinstance(value, bool)


def integer(low: int = 1, high: float = math.inf) -> Constraint:
    text = f"an int in the range [{low}, {high}{']' if high < math.inf else ')'}"
    return Constraint(text, lambda value: is_number(value, Integral) and low <= value <= high)


def real(low: float, high: float = math.inf, *, includes_low: bool) -> Constraint:
    def accepts(value: Any) -> bool:
        return is_number(value) and (low < value < high or (includes_low and value == low))

    text = f"a float in the range {'[' if includes_low else '('}{float(low)}, {float(high)})"
    return Constraint(text, accepts)


def one_of(*options: str) -> Constraint:
    text = f"a str among {{{', '.join(map(repr, options))}}}" if options[1:] else repr(options[0])
    return Constraint(text, lambda value: isinstance(value, str) and value in options)


def instance_of(kind: Any, text: str) -> Constraint:
    return Constraint(text, lambda value: isinstance(value, kind))


NONE = instance_of(type(None), "None")
BOOLEAN = instance_of(bool | np.bool_, "True or False")
CALLABLE = Constraint("a callable", callable)


def check_value(owner: str, name: str, value: Any, constraints: Sequence[Constraint]) -> None:
    """Refuse a value that none of the constraints accepts."""
    if not any(constraint.accepts(value) for constraint in constraints):
        *others, last = (constraint.text for constraint in constraints)
        allowed = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(
            f"The {name!r} parameter of {owner} must be {allowed}. Got {value!r} instead."
        )
