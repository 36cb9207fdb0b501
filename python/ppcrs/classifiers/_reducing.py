"""The base class of the classifiers that standardize the rows and run a chain of reducers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from ppcrs import _native
from ppcrs._base.reducer import Reducer
from ppcrs._data.arrays import as_table
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import ClassIds
from ppcrs._utils.param_validation import RandomStateLike, check_n_jobs
from ppcrs.classifiers._base import Classifier
from ppcrs.classifiers._scaling import FeatureScaler
from ppcrs.condensing import Chen, Hart
from ppcrs.editing import Wilson


class ReductionResult(NamedTuple):
    """The prototypes that a chain of reducers produces."""

    # The prototypes, in the units of the input.
    vectors: NDArray[Any]
    class_ids: ClassIds
    # The scaler that was applied to the rows before the reducers.
    scaler: FeatureScaler
    reducers: list[Any]
    # The training row of each prototype, or None if a reducer generated new vectors.
    source_indices: NDArray[np.intp] | None


class ReducingClassifier(Classifier):
    """A classifier whose model is built from the prototypes that `reducers` produce."""

    reducers: Sequence[Any] | None
    standardize: bool
    random_state: RandomStateLike

    def _run_reducers(
        self, training_set: TrainingSet, max_prototypes: float = np.inf
    ) -> ReductionResult:
        """Scale the rows, and run clones of the reducers in order.

        If more than `max_prototypes` prototypes remain, Chen's method reduces them to that number.
        """
        table, feature_names, labels = training_set
        reducers = self._clone_reducers()
        scaler = FeatureScaler.from_table(table, feature_names, self.standardize)

        vectors, class_ids = scaler.transform(table), labels.class_ids
        # Selected rows are copied from `table`, so that they keep their exact values and dtype.
        source_indices: NDArray[np.intp] | None = np.arange(len(table))
        for reducer in reducers:
            input_vectors = vectors
            vectors, class_ids = _run_reducer(reducer, vectors, class_ids, training_set)
            indices = getattr(reducer, "sample_indices_", None)
            is_selection = indices is not None and np.array_equal(input_vectors[indices], vectors)
            source_indices = (
                source_indices[indices] if source_indices is not None and is_selection else None
            )
        if len(vectors) > max_prototypes:
            reducers.append(Chen(int(max_prototypes), n_jobs=self.n_jobs))
            vectors, class_ids = reducers[-1].fit_resample(vectors, class_ids)
            source_indices = None
        vectors = (
            scaler.inverse_transform(vectors) if source_indices is None else table[source_indices]
        )
        return ReductionResult(vectors, class_ids, scaler, reducers, source_indices)

    def _clone_reducers(self) -> list[Any]:
        """Validate `reducers`, and return unfitted clones.

        A clone whose `random_state` or `n_jobs` is None, at any depth, inherits the classifier's.
        """
        templates = [Wilson(), Hart()] if self.reducers is None else self.reducers
        if not isinstance(templates, list | tuple) or not all(map(_is_sampler, templates)):
            raise ValueError(
                "reducers must be a list of objects that have fit_resample, such as "
                f"[Wilson(), Hart()], not {templates!r}"
            )
        inherited_params = {"random_state": self.random_state, "n_jobs": check_n_jobs(self.n_jobs)}
        reducers = [clone(reducer, safe=False) for reducer in templates]
        for reducer in reducers:
            for path, value in getattr(reducer, "get_params", dict)().items():
                if value is None and (name := path.rpartition("__")[2]) in inherited_params:
                    reducer.set_params(**{path: inherited_params[name]})
        return reducers

    def _set_model_and_prototypes(
        self, core: _native.Model, X: Any, reduction: ReductionResult
    ) -> None:
        self._set_model(core, X)
        self.prototypes_ = reduction.vectors
        self.prototype_labels_ = self.classes_[reduction.class_ids]
        self.reducers_, self._source_indices = reduction.reducers, reduction.source_indices


def _is_sampler(reducer: object) -> bool:
    return hasattr(reducer, "fit_resample") and not isinstance(reducer, type)


def _run_reducer(
    reducer: Any, vectors: NDArray[Any], class_ids: ClassIds, training_set: TrainingSet
) -> tuple[NDArray[Any], ClassIds]:
    """Fit `reducer`, and return its output vectors and their class ids."""
    if isinstance(reducer, Reducer):
        return reducer.fit_resample(vectors, class_ids)
    # Another library's sampler receives the original labels, because its parameters may name them.
    classes = training_set.labels.decode_classes()
    vectors, labels = reducer.fit_resample(vectors.copy(), classes[class_ids])
    if len(labels) != len(vectors) or not np.isin(labels, classes).all():
        raise ValueError(f"{type(reducer).__name__} did not return a label of y for each row")
    return as_table(vectors), classes.searchsorted(labels).astype(np.uint32)
