import numpy as np
import pandas as pd
import pytest

from uqsweep.data.errors import InputError
from uqsweep.data.splitting.folds import fold_split, stratified_folds


def patients(seed, count=150):
    """Patients with one to six images. A rare class shows in only some images of a patient."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(count), rng.integers(1, 7, count))
    usual = rng.choice(["a", "b", "rare"], count, p=[0.6, 0.25, 0.15])[group]
    label = np.where((usual == "rare") & (rng.random(len(group)) < 0.3), "a", usual)
    return pd.DataFrame({"identity": group.astype(str), "group": group.astype(str), "label": label})


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_even_in_each_class_and_keep_patients_whole(seed):
    table = patients(seed)
    table["fold"] = stratified_folds(table, 5)
    assert table.groupby("group")["fold"].nunique().max() == 1
    counts = pd.crosstab(table["label"], table["fold"])
    assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 3  # half the largest patient
    for fold in range(1, 6):
        split = pd.Series(fold_split(table, table["fold"] == fold, fold))
        assert split.groupby(table["group"]).nunique().max() == 1
        assert ((split == "test") == (table["fold"] == fold)).all()
        assert pd.crosstab(table["label"], split).gt(0).to_numpy().sum() == 12


def test_the_order_of_the_rows_changes_no_fold():
    table = patients(0)
    assert (stratified_folds(table[::-1], 5)[::-1] == stratified_folds(table, 5)).all()


def test_a_class_with_fewer_patients_than_folds_is_refused():
    with pytest.raises(InputError, match=r"(?s)20 folds need.*rare: \d"):
        stratified_folds(patients(0, 60), 20)
