"""Timings of the equivalent operations in other libraries."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from imblearn import under_sampling
from sklearn.cluster import KMeans
from sklearn.impute import SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import KBinsDiscretizer

from benches.baselines import (
    SearchFunction,
    build_hnsw_index,
    get_search_builders,
    make_knn_grid_search,
)
from benches.matrix.datasets import Dataset, to_float_array
from benches.matrix.timing import BaselineTiming, Timing, measure_call, measure_single_row
from benches.measure import wait_until_idle

# The timeout of a baseline's batch query, resampling or clustering. The speedup over a baseline
# that timed out is a lower bound.
_TIMEOUT_SECONDS = 3
_N_SINGLE_ROW_QUERIES = 10

_COMMON_SAMPLER_PARAMS = {"sampling_strategy": "all", "n_jobs": -1}
_MAJORITY_VOTE_PARAMS = _COMMON_SAMPLER_PARAMS | {"kind_sel": "mode"}
_PARAMS_BY_SAMPLER = {
    "EditedNearestNeighbours": _MAJORITY_VOTE_PARAMS,
    "RepeatedEditedNearestNeighbours": _MAJORITY_VOTE_PARAMS,
    "AllKNN": _MAJORITY_VOTE_PARAMS | {"allow_minority": True},
    "TomekLinks": _COMMON_SAMPLER_PARAMS,
    "CondensedNearestNeighbour": {"sampling_strategy": "all", "random_state": 0},
}
_TRANSFORMER_FACTORIES = {
    "SimpleImputer": partial(SimpleImputer, strategy="median"),
    "KBinsDiscretizer": partial(KBinsDiscretizer, 16, encode="ordinal", strategy="quantile"),
}

# The keys are "fit", "batch" and "one row".
BaselineByStep = dict[str, BaselineTiming]


def _finish_measurement(timing: Timing, name: str) -> BaselineTiming:
    """Wait until the threads of the baseline `name` are idle, and return its timing."""
    wait_until_idle()
    return BaselineTiming(timing, name)


class BaselineTimings:
    """Measures baselines on `dataset` on demand, and caches those that several subjects use."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        # imbalanced-learn's majority vote fails on string labels.
        self._class_ids = np.unique(dataset.y, return_inverse=True)[1]
        self._single_row_queries = dataset.get_single_row_queries(_N_SINGLE_ROW_QUERIES)
        self.measure_exact_search = cache(self._measure_exact_search)
        self.measure_hnsw = cache(self._measure_hnsw)
        self.measure_grid_search = cache(self._measure_grid_search)
        self.measure_sampler = cache(self._measure_sampler)

    def _measure_exact_search(self, k: int) -> BaselineByStep:
        """Return the timing of the fastest exact search for `k` neighbors, for each query step.

        "fit" is the build time of the index that is fastest on a batch.
        """
        X = to_float_array(self.dataset.X)
        candidates = [
            self._measure_search(name, partial(build_search, X, k))
            for name, build_search in get_search_builders(X, k).items()
        ]
        fastest_on_batch = min(candidates, key=lambda steps: steps["batch"])
        return fastest_on_batch | {"one row": min(steps["one row"] for steps in candidates)}

    def _measure_hnsw(self) -> BaselineByStep:
        return self._measure_search(
            "hnswlib", lambda: build_hnsw_index(to_float_array(self.dataset.X)).knn_query
        )

    def _measure_search(
        self, name: str, build_search: Callable[[], SearchFunction]
    ) -> BaselineByStep:
        """Measure `build_search` and its result. Query times include the conversion to floats."""
        searches: list[SearchFunction] = []
        fit_timing = measure_call(lambda: searches.append(build_search()), 10 * _TIMEOUT_SECONDS)

        def find_neighbors(queries: Any) -> object:
            return searches[0](to_float_array(queries))

        # Free the indexes of the repeated builds.
        del searches[1:]
        batch_timing = measure_call(partial(find_neighbors, self.dataset.queries), _TIMEOUT_SECONDS)
        single_row_timing = measure_single_row(find_neighbors, self._single_row_queries)
        return {
            "fit": BaselineTiming(fit_timing, name),
            "batch": BaselineTiming(batch_timing, name),
            "one row": _finish_measurement(single_row_timing, name),
        }

    def _measure_grid_search(self) -> BaselineTiming:
        # A class may have fewer than five rows.
        n_folds = min(5, np.bincount(self._class_ids).min())
        grid_search = make_knn_grid_search().set_params(cv=n_folds)
        timing = measure_call(partial(grid_search.fit, self.dataset.X, self.dataset.y))
        return _finish_measurement(timing, "GridSearchCV")

    def _measure_sampler(self, name: str) -> BaselineTiming:
        """Measure `fit_resample` of the imbalanced-learn class `name`."""
        sampler = getattr(under_sampling, name)(**_PARAMS_BY_SAMPLER[name])
        resample = partial(sampler.fit_resample, self.dataset.X, self._class_ids)
        return _finish_measurement(measure_call(resample, _TIMEOUT_SECONDS), "imbalanced-learn")

    def measure_clustering(self, name: str, n_prototypes: int) -> BaselineTiming:
        """Measure the clusterer `name` on each class, with about `n_prototypes` clusters in all."""
        n_clusters = max(n_prototypes // self.dataset.spec.n_classes, 1)
        clusterer = {
            "KMeans": KMeans(n_clusters, n_init=1, random_state=0),
            "GaussianMixture": GaussianMixture(n_clusters, covariance_type="diag", random_state=0),
        }[name]

        def cluster_each_class() -> None:
            X = to_float_array(self.dataset.X)
            for class_id in range(self.dataset.spec.n_classes):
                clusterer.fit(X[self._class_ids == class_id])

        return _finish_measurement(measure_call(cluster_each_class, _TIMEOUT_SECONDS), name)

    def measure_transformer(self, name: str) -> BaselineByStep:
        """Measure `fit` and `transform` of the scikit-learn class `name`."""
        transformer = _TRANSFORMER_FACTORIES[name]()
        fit_timing = measure_call(partial(transformer.fit, self.dataset.X))
        batch_timing = measure_call(partial(transformer.transform, self.dataset.queries))
        single_row_timing = measure_single_row(transformer.transform, self._single_row_queries)
        return {
            "fit": BaselineTiming(fit_timing, name),
            "batch": BaselineTiming(batch_timing, name),
            "one row": _finish_measurement(single_row_timing, name),
        }
