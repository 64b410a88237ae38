"""What this invocation was asked for, and where it works."""

from dataclasses import dataclass, field
from pathlib import Path

BUILD = Path("build/bench").resolve()
CACHE = BUILD / "cache"  # in place of the user's, because `transfer` must empty it


@dataclass
class Invocation:
    """The command line, for the benchmarks that share runs or can be rehearsed."""

    keys: list[str] = field(default_factory=list)
    rehearsal: bool = False


INVOCATION = Invocation()
