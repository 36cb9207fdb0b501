"""Tests that the bindings distinguish class ids from appearance ids by dtype."""

import numpy as np
import pytest

from ppcrs import _native
from ppcrs._data.labels import encode_labels


def test_bindings_reject_the_wrong_class_numbering():
    table, labels = np.c_[[0.0, 1, 2, 3]], encode_labels(np.array(list("baab")))
    assert labels.class_ids.tolist() == [1, 0, 0, 1]
    assert labels.appearance_ids.tolist() == [0, 1, 1, 0]

    quantizer = _native.Quantizer.fit(table, [], 2, labels.class_ids, None)
    with pytest.raises(TypeError, match="class_ids"):
        _native.Quantizer.fit(table, [], 2, labels.appearance_ids, None)

    _native.PatternCounts.from_table(table, [], labels.appearance_ids, quantizer, None)
    with pytest.raises(TypeError, match="appearance_ids"):
        _native.PatternCounts.from_table(table, [], labels.class_ids, quantizer, None)
