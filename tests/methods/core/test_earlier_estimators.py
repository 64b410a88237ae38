"""Estimators that scikit-learn 1.9 saved must predict as they did.

Running this file with that version wrote estimators-1.9.npz, from made-up rows.
"""

from pathlib import Path

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from uqsweep.methods.core.parts import decode, encode

SAVED = Path(__file__).with_name("estimators-1.9.npz")
BUILT_IN = {
    type(estimator).__name__: estimator
    for estimator in (
        CalibratedClassifierCV(SVC(), cv=2, ensemble=False),
        DecisionTreeClassifier(min_samples_leaf=3),
        DecisionTreeRegressor(min_samples_leaf=3),
        GaussianNB(),
        KNeighborsClassifier(algorithm="brute"),
        KNeighborsRegressor(algorithm="brute"),
        LogisticRegression(),
        RandomForestClassifier(3),
        RandomForestRegressor(3),
        SVR(),
    )
}


def said(estimator, rows):
    return estimator.predict_proba(rows) if is_classifier(estimator) else estimator.predict(rows)


def loaded(name):
    """The estimator, some rows, and what it said of them when it was saved."""
    with np.load(SAVED) as saved:
        return decode("a.skops", saved[name].tobytes()), saved["rows"], saved[f"said by {name}"]


@pytest.mark.filterwarnings("error::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_estimators_predict_as_they_did_and_can_be_saved_again(name):
    estimator, rows, expected = loaded(name)
    assert said(estimator, rows) == pytest.approx(expected, abs=1e-12)
    assert said(decode(".skops", encode(estimator)[1]), rows) == pytest.approx(expected, abs=1e-12)
    assert estimator.get_params().keys() == BUILT_IN[name].get_params().keys()


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "RandomForestClassifier"])
def test_migrated_trees_convert_to_onnx(name):
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx

    estimator, rows, expected = loaded(name)
    converted = to_onnx(estimator, rows, options={"zipmap": False})
    found = InferenceSession(converted.SerializeToString()).run(None, {"X": rows})[1]
    assert found == pytest.approx(expected, abs=1e-6)


def test_a_plugins_trees_are_migrated_at_any_depth_and_keep_the_warning():
    with pytest.warns(InconsistentVersionWarning):
        estimator, rows, expected = loaded("plugin")
    assert said(estimator, rows) == pytest.approx(expected, abs=1e-12)


def test_a_later_file_that_mentions_the_earlier_version_is_not_migrated():
    tree = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    tree.note = "1.9.1"
    assert decode(".skops", encode(tree)[1]).predict([[0], [1]]).tolist() == [0, 1]


if __name__ == "__main__":
    train, rows = np.random.default_rng(0).normal(size=(2, 40, 4)).astype("f")
    plugin, arrays = make_pipeline(StandardScaler(), ExtraTreesClassifier(2)), {"rows": rows}
    for name, estimator in (BUILT_IN | {"plugin": plugin}).items():
        estimator.fit(train, train[:, :3].argmax(1))
        arrays[name] = np.frombuffer(encode(estimator)[1], np.uint8)
        arrays[f"said by {name}"] = said(estimator, rows)
    np.savez_compressed(SAVED, **arrays)
