"""Numbers that know where they come from."""

from dataclasses import dataclass
from typing import Literal

Basis = Literal["given", "measured", "assumed"]


@dataclass(frozen=True)
class Estimate:
    value: float
    basis: Basis


def weakest(*bases: Basis) -> Basis:
    """A figure derived from an assumption is an assumption."""
    return "assumed" if "assumed" in bases else "measured" if "measured" in bases else "given"
