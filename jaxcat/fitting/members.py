"""What the results of many fits share: the account of those that failed."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from jaxcat.errors import warn
from jaxcat.inference.refits import OK
from jaxcat.report.summary import Summary
from jaxcat.runtime.precision import EagerResult

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False)
class Members(EagerResult):
    """What the results of many fits share: the account of those that failed.

    Attributes
    ----------
    status : Series
        "ok" for each fit that succeeded, and otherwise the cause of its failure.
    """

    status: "pd.Series"

    _consequence: ClassVar[str]

    @property
    def failures(self) -> dict[str, int]:
        """How many fits failed, by cause."""
        return dict(Counter(cause for cause in self.status.tolist() if cause != OK))

    @property
    def n_failed(self) -> int:
        """How many fits failed."""
        return sum(self.failures.values())

    def _notes(self) -> list[str]:
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in self.failures.items())
        counted = f"{self.n_failed:,} of {len(self.status):,} fits failed ({causes})."
        return [f"{counted} {self._consequence}"] if causes else []

    def _announce(self) -> None:
        for note in self._notes():
            warn(note)

    def summary(self) -> Summary:
        """The result as a table, which prints as text and shows as HTML."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
