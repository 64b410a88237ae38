"""The decoded data of a sweep: the main set, and any external test sets."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from uqsweep.data.audit.external import load_external
from uqsweep.data.dataset import Dataset, load_dataset
from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.orchestrator.config.settings import Settings, data_name


@dataclass(frozen=True)
class Inputs:
    """The main data set and the external test sets, decoded at one size."""

    dataset: Dataset
    externals: dict[str, Dataset] = field(default_factory=dict)  # by `test_set`

    @classmethod
    def load(cls, settings: Settings) -> "Inputs":
        """Read and decode the data that the settings name."""
        options = ReadOptions(
            settings.image_column,
            settings.label_column,
            settings.group_column,
            settings.skip_unreadable,
        )
        return cls.read(settings.data, settings.external, settings.image_size, options)

    @classmethod
    def read(cls, data: str, external: list[str], size: int, options: ReadOptions) -> "Inputs":
        """Read and decode a data source and its external test sets."""
        dataset, externals = load_dataset(data, size, options), {}
        for source in dict.fromkeys(external):
            if (name := f"external:{data_name(source)}") in externals:
                raise InputError(f"Two external sets are called {data_name(source)}. Rename one.")
            externals[name] = load_external(source, dataset, size, options)
        return cls(dataset, externals)

    @property
    def by_test_set(self) -> dict[str, Dataset]:
        """Every data set, by its name in the `test_set` column of the results."""
        return {"test": self.dataset, **self.externals}

    def groups(self) -> pd.DataFrame:
        """Each image's group, which the bootstrap resamples as a whole."""
        return pd.concat(
            dataset.table[["image", "group"]].assign(test_set=name)
            for name, dataset in self.by_test_set.items()
        )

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
