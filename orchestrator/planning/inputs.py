"""The decoded data of a sweep: the main set, and any external test sets."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from uqsweep.data.dataset import Dataset
from uqsweep.data.errors import InputError
from uqsweep.data.kinds import SEGMENTATION
from uqsweep.orchestrator.config.settings import data_name
from uqsweep.orchestrator.planning.subgroups import PREFIX, subgroup_values


@dataclass(frozen=True)
class Inputs:
    """The main data set and the external test sets, decoded at one size."""

    dataset: Dataset
    externals: dict[str, Dataset] = field(default_factory=dict)  # by `test_set`

    @property
    def by_test_set(self) -> dict[str, Dataset]:
        """Every data set, by its name in the `test_set` column of the results."""
        return {"test": self.dataset, **self.externals}

    @property
    def arrays(self) -> dict[str, Path]:
        """The files of pixels and of masks that workers read, by their keys."""
        datasets = self.by_test_set.values()
        masks = {d.masks_key: d.masks_file for d in datasets if d.kind == SEGMENTATION}
        return {dataset.pixels_key: dataset.pixels_file for dataset in datasets} | masks

    def groups(self, subgroups: Sequence[str] = ()) -> pd.DataFrame:
        """Each image's group, which the bootstrap resamples as a whole, and its pixels' hash.

        The main data's images also get their values of these subgroup columns.
        """
        main, *others = (
            dataset.table[["image", "group", "content"]].assign(test_set=name)
            for name, dataset in self.by_test_set.items()
        )
        values = {PREFIX + name: subgroup_values(self.dataset, name) for name in subgroups}
        return pd.concat([main.assign(**values), *others])

    def export(self, folder: Path) -> None:
        """Write the decoded data to a folder, for a cluster."""
        for number, dataset in enumerate(self.by_test_set.values()):
            dataset.export(folder / str(number))
        (folder / "externals.json").write_text(json.dumps(list(self.externals)))

    @classmethod
    def exported(cls, folder: Path) -> "Inputs":
        """Read what `export` wrote."""
        names = json.loads((folder / "externals.json").read_bytes())
        main, *others = (Dataset.exported(folder / str(n)) for n in range(len(names) + 1))
        return cls(main, dict(zip(names, others, strict=True)))


def external_names(sources: list[str]) -> dict[str, str]:
    """The external test sets, by their names in the `test_set` column of the results."""
    named: dict[str, str] = {}
    for source in dict.fromkeys(sources):
        if named.setdefault(f"external:{data_name(source)}", source) != source:
            raise InputError(f"Two external sets are called {data_name(source)}. Rename one.")
    return named
