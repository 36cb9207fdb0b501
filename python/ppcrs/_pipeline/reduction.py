"""Runs reducers on raw columns, and returns the result as raw columns."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppcrs._columns.encoder import ColumnEncoder
from ppcrs.classifiers.prototypes import PrototypeClassifier


class ReducedTable(NamedTuple):
    """The prototypes of a table, with the columns and the units of that table."""

    # One array or series for each column of the input.
    columns: list[Any]
    labels: NDArray[Any]
    # The input row of each prototype, or None if the reducers generate new vectors.
    source_indices: NDArray[np.intp] | None


def reduce_table(
    reducers: list[Any], X: pd.DataFrame, y: Any, standardize: bool, seed: int, n_jobs: int | None
) -> ReducedTable:
    """Encode the columns of `X`, and apply `reducers` to the features in turn."""
    encoder = ColumnEncoder(drop_ids=False).fit(X)
    classifier = PrototypeClassifier(
        reducers, standardize=standardize, algorithm="brute", random_state=seed, n_jobs=n_jobs
    ).fit(encoder._transform_unchecked(X), y)
    source_indices = classifier._source_indices
    if source_indices is None:
        columns = encoder._decode_features(classifier.prototypes_)
    else:
        columns = [column for _, column in X.take(source_indices).items()]
    return ReducedTable(columns, classifier.prototype_labels_, source_indices)
