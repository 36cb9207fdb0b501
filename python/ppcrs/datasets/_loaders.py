"""Loads data sets by name: from scikit-learn, from the directory `PPCRS_DATA`, or from OpenML."""

import os
import warnings
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppcrs._io.label_column import make_label_array
from ppcrs._utils.param_validation import check_choice
from ppcrs.datasets._registry import DATASETS, DatasetInfo

if TYPE_CHECKING:
    import pandas as pd

_BUNDLED_NAMES = ("breast_cancer", "digits", "iris", "wine")
# The size of the test split of a data set that has no predefined one.
_TEST_FRACTION = 0.2


class _Dataset(NamedTuple):
    frame: pd.DataFrame
    y: NDArray[Any]
    # The number of leading training rows, or None if the row order defines no split.
    n_train: int | None


def names() -> list[str]:
    """Return the names of the data sets that :func:`load` accepts.

    Returns
    -------
    names : list of str
        The names, in alphabetical order.

    Examples
    --------
    >>> import ppcrs
    >>> ppcrs.datasets.names()[:2]
    ['breast_cancer', 'cancer']
    """
    return sorted([*_BUNDLED_NAMES, *DATASETS])


def load(
    name: str, split: Literal["train", "test"] | None = None, *, as_frame: bool = False
) -> tuple[Any, NDArray[Any]]:
    """Load a named data set as ``(X, y)``.

    ``digits``, ``wine``, ``iris`` and ``breast_cancer`` work offline. The others are read from
    ``NAME.csv.gz`` in the directory that the environment variable ``PPCRS_DATA`` names, or else
    fetched from OpenML if it has them.

    Parameters
    ----------
    name : str
        One of :func:`names`, in any letter case.
    split : {"train", "test"}, optional
        The rows to return, by default all. The split is that of the data set's donors, or where
        there is none a fixed, stratified 80/20 split. A copy of ``letter`` in another row order,
        such as OpenML's, also gets the 80/20 split.
    as_frame : bool, default=False
        Whether to return ``X`` as a DataFrame with column names, instead of a float64 array.

    Returns
    -------
    X : ndarray or DataFrame of shape (n_samples, n_features)
        The features.
    y : ndarray of shape (n_samples,)
        The class labels.

    Raises
    ------
    FileNotFoundError
        If the data set is not in ``PPCRS_DATA`` and cannot be downloaded.
    ValueError
        If the copy has the wrong shape, or a row order in which ``split`` cannot be made.

    Examples
    --------
    >>> import ppcrs
    >>> X, y = ppcrs.datasets.load("iris", split="test")
    >>> X.shape
    (30, 4)
    """
    name = name.lower() if isinstance(name, str) else name
    check_choice("the data set", name, tuple(names()))
    if split is not None:
        check_choice("split", split, ("train", "test"))
    is_bundled = name in _BUNDLED_NAMES
    frame, y, n_train = _load_bundled(name) if is_bundled else _load_registered(name, split)
    if split is not None:
        is_selected = _get_training_mask(y, n_train) == (split == "train")
        frame, y = frame[is_selected].reset_index(drop=True), y[is_selected]
    return frame if as_frame else np.array(frame, order="C"), y


def _get_training_mask(y: NDArray[Any], n_train: int | None) -> NDArray[np.bool_]:
    """Select the first `n_train` rows, or if that is None a fixed, stratified sample."""
    row_indices = np.arange(len(y))
    if n_train is not None:
        return row_indices < n_train
    from sklearn.model_selection import train_test_split

    train_indices, _ = train_test_split(
        row_indices, test_size=_TEST_FRACTION, stratify=y, random_state=0
    )
    return np.isin(row_indices, train_indices)


def _load_bundled(name: str) -> _Dataset:
    from sklearn import datasets

    frame, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    return _Dataset(frame.astype(np.float64), np.array(y), None)


def _load_registered(name: str, split: str | None) -> _Dataset:
    """Load a data set of `DATASETS`, and check its shape and its row order."""
    import pandas as pd

    info, directory = DATASETS[name], os.environ.get("PPCRS_DATA")
    if directory and (path := Path(directory, f"{name}.csv.gz")).is_file():
        frame = pd.read_csv(path, dtype={"label": str})
        if "label" not in frame:
            raise ValueError(f"{path} has no column called label")
        source, labels = str(path), frame.pop("label")
        frame = frame.drop(columns="split", errors="ignore")
    else:
        source, (frame, labels) = f"OpenML's copy of {name}", _fetch_from_openml(name, info)

    hint = _describe_manual_download(name)
    if frame.shape != (info.n_rows, info.n_features):
        expected = f"{info.n_rows} rows and {info.n_features} features"
        raise ValueError(f"{source} has shape {frame.shape}, not {expected}. {hint}")
    n_train = info.n_train
    if zlib.crc32(pd.factorize(labels)[0].astype("<u4").tobytes()) != info.order_checksum:
        reason = f"the row order of {source} differs from the published order"
        if split is not None and n_train is not None and not info.is_split_arbitrary:
            raise ValueError(f"{reason}, so the published split cannot be made. {hint}")
        warnings.warn(f"{reason}, so its splits will differ from published ones", stacklevel=3)
        n_train = None
    return _Dataset(frame.astype(np.float64), make_label_array(labels.astype(str)), n_train)


def _fetch_from_openml(name: str, info: DatasetInfo) -> tuple[pd.DataFrame, pd.Series[Any]]:
    """Return the features and labels of OpenML's copy, or raise FileNotFoundError."""
    from http.client import HTTPException

    from sklearn.datasets import fetch_openml

    hint = _describe_manual_download(name)
    if info.openml_id is None:
        raise FileNotFoundError(f"{name} cannot be downloaded automatically. {hint}")
    try:
        with warnings.catch_warnings():
            # A retry either succeeds or ends in the error below.
            warnings.filterwarnings("ignore", "A network error occurred")
            # With pandas 3.1, the default parser fails on nominal columns that hold numbers.
            frame, labels = fetch_openml(
                data_id=info.openml_id,
                as_frame=True,
                return_X_y=True,
                n_retries=1,
                parser="liac-arff",
            )
    except (OSError, ValueError, EOFError, HTTPException) as error:
        raise FileNotFoundError(f"cannot download {name} from OpenML ({error}). {hint}") from error
    # Some copies have leading columns of ids or speakers, and one includes incomplete rows.
    frame = frame.iloc[:, -info.n_features :].dropna()
    return frame.reset_index(drop=True), labels[frame.index]


def _describe_manual_download(name: str) -> str:
    return (
        f"Get it from {DATASETS[name].source_url}, save it as {name}.csv.gz with a header and the "
        "class in a column called label, and set PPCRS_DATA to its directory"
    )
