"""The on-disk cache of fold results, from which an interrupted comparison resumes.

Each entry is a JSON file with the fields of one `FoldResult`, so reading it cannot execute code.
"""

import json
import pickle
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np
import sklearn
from sklearn.base import clone

from ppcrs import _native
from ppcrs.evaluation._fit_and_score import FoldResult


def pickle_estimator(estimator: Any) -> bytes | None:
    """Return the pickle of an unfitted clone of `estimator`, or None if it has none.

    An estimator without a pickle can be neither sent to a worker process nor cached.
    """
    try:
        return bytes(cloudpickle.dumps(clone(estimator)))
    except Exception:
        return None


class ResultCache:
    """Maps estimators to the paths of their entries in `directory`. None disables the cache.

    `shared_key` is the part of the key that all entries have in common, such as the data. The
    versions of ppcrs and scikit-learn are added to it.
    """

    def __init__(self, directory: str | PathLike[str] | None, *shared_key: Any) -> None:
        self._directory = None if directory is None else Path(directory)
        if self._directory is not None:
            self._directory.mkdir(parents=True, exist_ok=True)
            self._shared_hash = joblib.hash((_native.__version__, sklearn.__version__, shared_key))

    def get_entry_path(self, estimator: Any, *key: Any) -> Path | None:
        """Return the entry path for `estimator` and `key`, or None if it cannot be cached."""
        if self._directory is None or (estimator_pickle := pickle_estimator(estimator)) is None:
            return None
        try:
            digest = joblib.hash((self._shared_hash, clone(estimator), key))
        except AttributeError, pickle.PicklingError:
            # joblib hashes by standard pickling, which fails on a lambda or a local class.
            digest = joblib.hash((self._shared_hash, estimator_pickle, key))
        return self._directory / f"{digest}.json"


def read_entry(path: Path | None) -> FoldResult | None:
    """Return the result at `path`, or None if `path` is None or its file is missing or corrupt."""
    if path is None:
        return None
    try:
        fields = json.loads(path.read_bytes())
        return FoldResult(**fields | {"is_correct": np.array(list(fields["is_correct"])) == "1"})
    except FileNotFoundError, KeyError, TypeError, ValueError:
        return None


def write_entry(path: Path | None, result: FoldResult) -> None:
    """Write `result` atomically, with `is_correct` as a string of bits, unless `path` is None."""
    if path is not None:
        fields = asdict(result) | {"is_correct": "".join(np.where(result.is_correct, "1", "0"))}
        _native.write_atomically(path, [json.dumps(fields, default=float).encode()])
