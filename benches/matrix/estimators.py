"""Benchmarks of each estimator and reducer: the steps that are measured, and their baselines."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ppcrs
import ppcrs.baselines
from benches.matrix.baselines import BaselineByStep, BaselineTimings
from benches.matrix.datasets import Dataset, to_float_array
from benches.matrix.timing import BaselineTiming, BenchmarkResult, measure_call, measure_single_row
from ppcrs import condensing, editing, trees

# Measures one subject (an estimator, a reducer or a group of commands), and yields each step.
Benchmark = Callable[[Dataset, BaselineTimings], Iterator[BenchmarkResult]]

_N_SINGLE_ROW_QUERIES = 30
# The baseline of these classifiers' `fit` is a grid search over `n_neighbors`.
_TUNED_CLASSIFIERS = "CompactClassifier", "LearnedPrototypeClassifier", "PPCClassifierCV"
# The baseline of these classifiers' `fit` is imbalanced-learn's condensing.
_CONDENSING_CLASSIFIERS = (
    "PrototypeClassifier",
    "DissimilarityClassifier",
    "VotingCondensedClassifier",
)
# The baseline of a reducer is a sampler of imbalanced-learn or a clusterer of scikit-learn.
_SAMPLER_BY_REDUCER = {
    "Wilson": "EditedNearestNeighbours",
    "RepeatedWilson": "RepeatedEditedNearestNeighbours",
    "AllKNN": "AllKNN",
    "TomekLinks": "TomekLinks",
    **dict.fromkeys(["Hart", "FCNN", "Consistent"], "CondensedNearestNeighbour"),
}
_CLUSTERER_BY_REDUCER = {"MixtGauss": "GaussianMixture", "Chen": "KMeans", "LVQ": "KMeans"}


def _make_estimator(estimator_class: type) -> Any:
    """Return an instance with default parameters, and with `random_state=0` if it takes a seed."""
    estimator = estimator_class()
    has_seed = "random_state" in estimator.get_params()
    return estimator.set_params(random_state=0) if has_seed else estimator


def _benchmark_queries(
    func: Callable[[Any], object],
    dataset: Dataset,
    baseline_by_step: BaselineByStep,
    step_prefix: str = "",
) -> Iterator[BenchmarkResult]:
    """Measure `func` on all queries of `dataset` as one batch, and on single rows."""
    timing = measure_call(partial(func, dataset.queries))
    yield BenchmarkResult(f"{step_prefix}batch", timing, baseline_by_step["batch"])
    timing = measure_single_row(func, dataset.get_single_row_queries(_N_SINGLE_ROW_QUERIES))
    yield BenchmarkResult(f"{step_prefix}one row", timing, baseline_by_step["one row"])


def _measure_fit_baseline(
    name: str, baselines: BaselineTimings, exact_search: BaselineByStep
) -> BaselineTiming | None:
    """Return the baseline for `fit` of the classifier `name`, or None if it has no equivalent."""
    if name in _TUNED_CLASSIFIERS:
        return baselines.measure_grid_search()
    if name in _CONDENSING_CLASSIFIERS:
        return baselines.measure_sampler("CondensedNearestNeighbour")
    if name == "PPCClassifier":
        return baselines.measure_hnsw()["fit"]
    return exact_search["fit"] if name in ("KNeighborsClassifier", "NCNClassifier") else None


def benchmark_classifier(
    classifier_class: type, dataset: Dataset, baselines: BaselineTimings
) -> Iterator[BenchmarkResult]:
    name, classifier = classifier_class.__name__, _make_estimator(classifier_class)
    baseline_by_step = baselines.measure_exact_search(getattr(classifier, "n_neighbors", 1))
    fit_baseline = _measure_fit_baseline(name, baselines, baseline_by_step)
    # PPC is approximate, so its baseline is the faster of exact search and HNSW.
    if name.startswith("PPC"):
        baseline_by_step = {
            step: min(exact_baseline, baselines.measure_hnsw()[step])
            for step, exact_baseline in baseline_by_step.items()
        }
    timing = measure_call(partial(classifier.fit, dataset.X, dataset.y))
    yield BenchmarkResult("fit", timing, fit_baseline)
    # The classifier is unfitted if `fit` timed out or rejected the data set.
    if not hasattr(classifier, "classes_"):
        return
    yield from _benchmark_queries(classifier.predict, dataset, baseline_by_step)
    timing = measure_call(partial(classifier.predict_proba, dataset.queries))
    yield BenchmarkResult("probabilities", timing)
    if hasattr(classifier, "save"):
        with TemporaryDirectory() as directory:
            classifier.save(model_path := Path(directory, "model"))
            yield BenchmarkResult("load", measure_call(partial(ppcrs.load, model_path)))
            model = ppcrs.load(model_path)
            yield from _benchmark_queries(model.predict, dataset, baseline_by_step, "loaded, ")


def benchmark_nearest_neighbors(
    dataset: Dataset, baselines: BaselineTimings
) -> Iterator[BenchmarkResult]:
    index = ppcrs.NearestNeighbors(1)
    baseline_by_step = baselines.measure_exact_search(1)
    timing = measure_call(partial(index.fit, dataset.X))
    yield BenchmarkResult("fit", timing, baseline_by_step["fit"])
    yield from _benchmark_queries(index.kneighbors, dataset, baseline_by_step)


def benchmark_transformer(
    transformer_class: type, baseline_name: str, dataset: Dataset, baselines: BaselineTimings
) -> Iterator[BenchmarkResult]:
    transformer = transformer_class()
    baseline_by_step = baselines.measure_transformer(baseline_name)
    timing = measure_call(partial(transformer.fit, dataset.X))
    yield BenchmarkResult("fit", timing, baseline_by_step["fit"])
    yield from _benchmark_queries(transformer.transform, dataset, baseline_by_step)


def benchmark_tree(
    build_tree: Callable[[Any], object], dataset: Dataset, _: BaselineTimings
) -> Iterator[BenchmarkResult]:
    """Measure `build_tree` on the discretized rows of `dataset`. There is no baseline."""
    levels = trees.Discretizer().fit_transform(to_float_array(dataset.X))
    yield BenchmarkResult("fit", measure_call(partial(build_tree, levels)))


def benchmark_reducer(
    reducer_class: type, dataset: Dataset, baselines: BaselineTimings
) -> Iterator[BenchmarkResult]:
    name, reducer = reducer_class.__name__, _make_estimator(reducer_class)
    # This has one entry for each call that completes.
    prototype_counts: list[int] = []
    timing = measure_call(
        lambda: prototype_counts.append(len(reducer.fit_resample(dataset.X, dataset.y)[1]))
    )
    baseline = (
        baselines.measure_sampler(_SAMPLER_BY_REDUCER[name])
        if name in _SAMPLER_BY_REDUCER
        else None
    )
    if name in _CLUSTERER_BY_REDUCER and prototype_counts:
        baseline = baselines.measure_clustering(_CLUSTERER_BY_REDUCER[name], prototype_counts[0])
    yield BenchmarkResult("fit", timing, baseline)


def _get_public_classes(module: Any, substring: str = "") -> dict[str, type]:
    """Return the members of `module.__all__` whose names contain `substring`."""
    return {name: getattr(module, name) for name in module.__all__ if substring in name}


REDUCER_CLASSES = _get_public_classes(editing) | _get_public_classes(condensing)
_CLASSIFIER_CLASSES = _get_public_classes(ppcrs, "Classifier") | _get_public_classes(
    ppcrs.baselines
)
# The keys are the "subject" column of benchmarks.csv.
BENCHMARKS: dict[str, Benchmark] = {
    "NearestNeighbors": benchmark_nearest_neighbors,
    **{name: partial(benchmark_classifier, cls) for name, cls in _CLASSIFIER_CLASSES.items()},
    "ColumnEncoder": partial(benchmark_transformer, ppcrs.ColumnEncoder, "SimpleImputer"),
    "Discretizer": partial(benchmark_transformer, trees.Discretizer, "KBinsDiscretizer"),
    "PCTree": partial(benchmark_tree, trees.PCTree),
    "PPCTree": partial(benchmark_tree, lambda X: trees.PPCTree(X, trees.find_partition(X, 2))),
    **{name: partial(benchmark_reducer, cls) for name, cls in REDUCER_CLASSES.items()},
}
