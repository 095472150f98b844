"""The record of each start and end of a perturbation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import attrs

from refractal.catalog.schema import Perturbation
from refractal.errors import FAULTS, RefractalError, describe


class Refused(Exception):
    """The perturbation did not reach the world or the policy, so the episode says nothing of it."""


@attrs.define(kw_only=True)
class Receipt:
    effect: str
    target: str | None
    event: Literal["start", "end"]
    at_step: int
    fired_step: int | None = None
    status: Literal["fired", "not_reached", "refused"] = "not_reached"
    reason: str | None = None
    before: list[float] | None = None
    after: list[float] | None = None
    digest_before: str | None = None
    digest_after: str | None = None
    steps_applied: int | None = None
    steps_changed: int | None = None

    def refuse(self, reason: str) -> Refused:
        self.status, self.reason = "refused", reason
        return Refused(f"{self.label} was refused: {reason}")

    def blame(self, error: BaseException) -> Exception:
        """Put this effect's name to what went wrong. Only a refusal is sure to happen again."""
        if isinstance(error, RefractalError):
            return self.refuse(str(error))
        return RefractalError(f"{self.label}: {describe(error)}")

    @contextmanager
    def answering(self) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            raise self.blame(error) from error

    @property
    def label(self) -> str:
        return f"{self.effect} on {self.target}" if self.target else self.effect

    def to_row(self, steps: int) -> dict[str, Any]:
        if self.status == "not_reached" and not self.reason:
            self.reason = f"the episode ended after {steps} steps"
        return attrs.asdict(self)


def receipts_of(perturbation: Perturbation, target: str | None) -> list[Receipt]:
    """Its start, and its end if it has one."""
    effect = perturbation.type
    receipts = [Receipt(effect=effect, target=target, event="start", at_step=perturbation.at_step)]
    if (until := perturbation.until_step) is not None:
        receipts.append(Receipt(effect=effect, target=target, event="end", at_step=until))
    return receipts
