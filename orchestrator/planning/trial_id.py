"""What names a trial, and its temperature-scaled variant."""

import re
from typing import NamedTuple

from uqsweep.data.digest import digest

SCALED = "temperature"


def scaled_variant(variant: str) -> str:
    return SCALED if variant == "base" else f"{variant},{SCALED}"


def is_scaled(variant: str) -> bool:
    return variant.rpartition(",")[2] == SCALED


def unscaled_variant(variant: str) -> str:
    return (variant.rpartition(",")[0] or "base") if is_scaled(variant) else variant


class TrialId(NamedTuple):
    task: str
    method: str
    variant: str
    arch: str
    seed: int
    test_set: str

    @property
    def slug(self) -> str:
        """A file name of this trial's own."""
        readable = re.sub(r"[^\w-]+", "_", f"{self.task}-{self.method}-{self.arch}-{self.seed}")
        return f"{readable}-{digest(self)[:8]}"

    @property
    def scaled(self) -> "TrialId":
        """The temperature-scaled form of this trial."""
        return self._replace(variant=scaled_variant(self.variant))

    def __str__(self) -> str:
        extras = [x for x in (self.variant, self.test_set) if x not in ("base", "test")]
        details = ", ".join([self.task, self.arch, *extras, f"seed {self.seed}"])
        return f"{self.method} ({details})"
