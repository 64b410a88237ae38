"""Short ways to read test data, and to follow the remedy that a refusal gives."""

import re
import shlex

import pytest

from uqsweep.data.dataset import load_dataset
from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.data.reading.sources import list_source


def loaded(source, **options):
    """The split data set, at a small size."""
    return load_dataset(str(source), 16, ReadOptions(**options))


def labels_of(source, **options):
    """Each listed image's label."""
    return {e.image: e.label for e in list_source(str(source), ReadOptions(**options)).entries}


def refusal(source, **options):
    """The message with which the data is refused."""
    with pytest.raises(InputError) as error:
        loaded(source, **options)
    return str(error.value)


def remedies(message, flag="--label-column"):
    """The values that a message offers for a flag, as a shell would pass them."""
    return [shlex.split(v)[0] for v in re.findall(rf"{flag} ('[^']+'|[^\s,.]+)", message)]


def groups_of(dataset):
    """The groups, as a set of sets of images."""
    return set(dataset.table.groupby("group")["image"].agg(frozenset))


def partition(keys):
    """The images that share a key, as a set of sets."""
    return {frozenset(n for n in keys if keys[n] == key) for key in set(keys.values())}
