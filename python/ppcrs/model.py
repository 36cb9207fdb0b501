"""The immutable model that every classifier produces. This module depends only on numpy."""

from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.input_stage import InputStage
from ppcrs._data.arrays import as_table, get_column_labels, get_feature_names, wrap_frame
from ppcrs._data.labels import decode_labels
from ppcrs._utils.formatting import format_names
from ppcrs._utils.param_validation import check_n_jobs

__all__ = ["Model", "load"]


class Model:
    """A fitted classifier that holds only the state needed for prediction. It is thread-safe.

    Get one from :func:`load`, :meth:`from_bytes` or a classifier's ``model_`` attribute.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels, with the type that they had in training.
    n_features_in_ : int
        The number of input columns. A model may use only some columns of its training table. The
        other attributes then describe those, and a table that is matched by position may have
        either only those or all the training columns.
    column_indices_ : ndarray of shape (n_features_in_,)
        The index of each input column in the training table.
    feature_names_in_ : ndarray of shape (n_features_in_,) or None
        The column names of the training frame. The columns of a frame are matched to them by name,
        in any order, and other columns are ignored. Those of an array are matched by position.
    categories_ : dict or None
        The categories of each categorical column, by column index. None unless the model accepts
        missing values and text.

    Examples
    --------
    >>> import ppcrs
    >>> fitted = ppcrs.PPCClassifier().fit([[0.0], [1.0]], ["low", "high"])
    >>> model = ppcrs.Model.from_bytes(fitted.model_.to_bytes())
    >>> model.predict([[0.1], [0.8]]).tolist()
    ['low', 'high']
    """

    def __init__(self, core: _native.Model, n_jobs: int | None = None) -> None:
        self._core = core
        self._feature_names = core.feature_names
        self._input_stage = None
        if (columns := core.columns) is not None:
            self._input_stage = InputStage(columns, core.selected_indices, core.table_width)
        self.n_jobs = n_jobs
        self.classes_ = decode_labels(core.label_kind, core.label_names)
        self.n_features_in_ = core.n_features
        self.feature_names_in_ = (
            np.array(self._feature_names, dtype=object) if self._feature_names else None
        )

    @property
    def column_indices_(self) -> NDArray[np.intp]:
        return np.array(self._core.selected_indices or range(self.n_features_in_), np.intp)

    @property
    def categories_(self) -> dict[int, list[str]] | None:
        return None if self._input_stage is None else self._input_stage.columns.categories

    @property
    def n_jobs(self) -> int | None:
        """The thread count for a batch. None uses the available cores, or ``OMP_NUM_THREADS``."""
        return self._n_jobs

    @n_jobs.setter
    def n_jobs(self, n_jobs: int | None) -> None:
        self._n_jobs = check_n_jobs(n_jobs)

    @cached_property
    def nbytes(self) -> int:
        """The size of the model file, in bytes."""
        return self._core.nbytes

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class label of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predicted labels, which are elements of ``classes_``.

        Raises
        ------
        ValueError
            If ``X`` lacks an input column, or has a value that the model does not accept.
        """
        # The fast path returns None unless the core can read `X` without any conversion.
        class_ids = self._core.try_predict(X, self._n_jobs)
        if class_ids is None:
            class_ids = self._core.predict(self._validate_input(X), self._n_jobs)
        return self.classes_[class_ids]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Predict the class probabilities of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``. The argmax of a row is always the class
            that :meth:`predict` returns.
        """
        return self._core.predict_proba(self._validate_input(X), self._n_jobs)

    def describe(self) -> dict[str, int | str]:
        """Return a human-readable summary of the method and its settings.

        Returns
        -------
        properties : dict
            The value of each property, by its display name.
        """
        return self._core.describe()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a file. An existing file is replaced atomically.

        Parameters
        ----------
        path : str or path-like
            The file to write, which :func:`ppcrs.load` can open.
        """
        self._core.save(path)

    def to_bytes(self) -> bytes:
        """Serialize the model.

        Returns
        -------
        data : bytes
            The contents of the file that :meth:`save` writes.
        """
        return self._core.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        """Deserialize a model. Corrupt data raises ``ValueError``.

        Parameters
        ----------
        data : bytes-like
            The contents of a model file.

        Returns
        -------
        model : Model
            The deserialized model.
        """
        return cls(
            _native.Model.from_bytes(data if type(data) is bytes else bytes(memoryview(data)))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Existing pickles refer to `from_bytes` and `_n_jobs` by name.
        return type(self).from_bytes, (self.to_bytes(),), {"_n_jobs": self._n_jobs}

    def __repr__(self) -> str:
        shape = f"{self.n_features_in_} features, {len(self.classes_)} classes"
        return f"<ppcrs.Model {self._core.method}: {shape}, {self.nbytes:,} bytes>"

    def _validate_input(self, X: Any) -> NDArray[Any]:
        """Convert `X` to a numeric table, selecting the training columns of a frame by name."""
        feature_names = self._feature_names
        if feature_names and type(X) is not np.ndarray:
            labels = get_column_labels(X)
            if labels != feature_names and any(isinstance(label, str) for label in labels):
                label_set = set(labels)
                if missing_names := [name for name in feature_names if name not in label_set]:
                    raise ValueError(
                        f"X lacks columns that the model needs: {format_names(missing_names)}"
                    )
                X = wrap_frame(X)[feature_names]
                # This raises if a selected name occurs more than once in the frame.
                get_feature_names(X)
        return self._parse_by_position(X)

    def _parse_by_position(self, X: Any) -> NDArray[Any]:
        """Convert `X`, whose columns are already in training order, to a numeric table."""
        return as_table(X) if self._input_stage is None else self._input_stage.parse(X)


def load(path: str | PathLike[str], mmap: bool = False) -> Model:
    """Load a model file. The file contains no code, and a corrupt one raises ``ValueError``.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    mmap : bool, default=False
        If true, memory-map the file, so that processes share the data that is used in place. While
        the model is in use, the file may be replaced by ``save`` or a rename, but must not be
        overwritten in place, as ``cp`` does.

    Returns
    -------
    model : Model
        The loaded model.

    Examples
    --------
    >>> import ppcrs
    >>> ppcrs.KNeighborsClassifier(1).fit([[0], [9]], ["low", "high"]).save("model.ppcrs")
    >>> ppcrs.load("model.ppcrs").predict([[8]]).tolist()
    ['high']
    """
    return Model(_native.Model.load(path, bool(mmap)))
