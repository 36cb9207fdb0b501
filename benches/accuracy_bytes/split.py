"""A train-test split, and the numeric features that the baselines share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

_MAX_ONE_HOT_FEATURES = 32


@dataclass(frozen=True)
class TrainTestSplit:
    """Frames of raw columns or numeric arrays, and labels that are numbered from 0."""

    X_train: pd.DataFrame | NDArray[Any]
    y_train: NDArray[np.intp]
    X_test: pd.DataFrame | NDArray[Any]
    y_test: NDArray[np.intp]

    @property
    def n_classes(self) -> int:
        return int(self.y_train.max()) + 1

    def to_frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the training and test rows as frames, with each date as a number of days."""
        return _convert_dates(pd.DataFrame(self.X_train)), _convert_dates(pd.DataFrame(self.X_test))

    @cached_property
    def one_hot_features(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The training and test features: standardized numbers, and one-hot categories."""
        one_hot_encoder = OneHotEncoder(
            handle_unknown="infrequent_if_exist",
            max_categories=_MAX_ONE_HOT_FEATURES,
            sparse_output=False,
        )
        encoder = make_column_transformer(
            (one_hot_encoder, make_column_selector(dtype_include="category")),
            remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
        )
        X, X_test = self.to_frames()
        return (
            np.ascontiguousarray(encoder.fit_transform(X), np.float32),
            np.ascontiguousarray(encoder.transform(X_test), np.float32),
        )


def _convert_dates(X: pd.DataFrame) -> pd.DataFrame:
    dates = X.select_dtypes("datetime")
    return X.assign(**{name: (dates[name] - pd.Timestamp(0)).dt.days for name in dates.columns})
