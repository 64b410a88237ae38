"""`api.audit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from uqsweep.data.audit.external import load_external
from uqsweep.data.audit.findings import Audit
from uqsweep.data.dataset import load_dataset
from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.orchestrator.api.sources import AnyPath, data_source, listed_sources, plain
from uqsweep.orchestrator.api.views import html_view
from uqsweep.orchestrator.config.presets import PRESETS
from uqsweep.orchestrator.config.settings import as_list, as_text, kind_asked
from uqsweep.orchestrator.exits import explained_os_errors
from uqsweep.orchestrator.planning.inputs import Inputs, external_names
from uqsweep.orchestrator.planning.tasks import resolve_tasks
from uqsweep.orchestrator.report.tables import audit_tables
from uqsweep.orchestrator.storage.files import write_atomically
from uqsweep.orchestrator.storage.outputs import require_output_file


@dataclass(frozen=True, repr=False, eq=False)
class DataAudit:
    """What an audit found. `details` is the content of `audit.json`, which lists the images."""

    details: Audit
    split: pd.DataFrame  # the `split.csv` that a sweep would write

    @property
    def findings(self) -> list[str]:
        """Sentences on how the data was read, and on its copies, patients and size."""
        return [*self.details.how_read, *self.details.findings()]

    @property
    def warnings(self) -> list[str]:
        """A sentence for each fault in the data that may mislead."""
        return list(self.details.warnings())

    @property
    def results(self) -> pd.DataFrame:
        """The floors: a row for each task and cue, with the scores that the cue alone reaches."""
        floors = self.details.floors.items()
        return pd.DataFrame(
            {"task": task, **({"cue": f.cue} | f.metrics if f.metrics else f.model_dump())}
            for task, own in floors
            for f in own
        )

    def __repr__(self) -> str:
        return "\n".join([*self.findings, *(f"Warning: {line}" for line in self.warnings)])

    def _repr_html_(self) -> str:
        sections = {"Findings": self.findings, "Warnings": self.warnings}
        return html_view(sections, audit_tables(self.details), "")


@explained_os_errors()
def audit(
    data: Any = None,
    *,
    images: Any = None,
    embeddings: Any = None,
    labels: Any = None,
    class_names: Sequence[str] | None = None,
    patients: Any = None,
    split: Any = None,
    metadata: Any = None,
    external: Any = (),
    tasks: str | Sequence[str] = "",
    image_column: str = "",
    label_column: str = "",
    mask_column: str | Sequence[str] = "",
    group_column: str = "",
    group_pattern: str = "",
    feature_columns: str | Sequence[str] = "",
    ignore_columns: str | Sequence[str] = "",
    split_from: AnyPath = "",
    skip_unreadable: bool = False,
    out: AnyPath | None = None,
) -> DataAudit:
    """Look for copies, leaks and shortcuts. The data and its options are as in `sweep`.

    It prints nothing, and with `out` it writes its findings to that JSON file.
    """
    from uqsweep.orchestrator.sweep.auditing import audit_inputs
    from uqsweep.orchestrator.sweep.loading import earlier_split

    source = data_source(
        data,
        image_column,
        bool(len(feature_columns)),
        images=images,
        embeddings=embeddings,
        labels=labels,
        class_names=class_names,
        patients=patients,
        split=split,
        metadata=metadata,
    )
    if not source:
        raise InputError("Say what to audit: a path, or images= and labels=.")
    externals, file = listed_sources(external), None if out is None else Path(out).expanduser()
    if file:
        require_output_file(file, [source, *externals], "an audit")
    options = ReadOptions(
        *(image_column, label_column, group_column, skip_unreadable, group_pattern),
        feature_columns=tuple(as_list(plain(feature_columns))),
        ignore_columns=tuple(as_list(plain(ignore_columns))),
        kind=kind_asked(as_list(plain(tasks))),
        mask_column=as_text(mask_column),
    )
    # The audit does not depend on the size; this one leaves a cache that `quick` can use.
    size = PRESETS["quick"]["image_size"]
    kept = earlier_split(str(Path(split_from)) if split_from else "")
    dataset = load_dataset(source, size, options, kept)
    others = external_names(externals).items()
    inputs = Inputs(dataset, {n: load_external(s, dataset, size, options) for n, s in others})
    # Which of two classes is positive makes no difference to the audit.
    asked = resolve_tasks(dataset.classes, [], [], dataset.classes, dataset.kind)
    found = audit_inputs(inputs, asked)
    if file:
        write_atomically(file, found.model_dump_json(indent=1))
    return DataAudit(found, dataset.split_table)
