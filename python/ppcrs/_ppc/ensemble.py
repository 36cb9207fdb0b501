"""Builds PPC ensembles from the counts of distinct quantized rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._data.class_stats import ClassStats
from ppcrs._data.sampling import TrainingSubsample
from ppcrs._native_types import AppearanceIds, EnsembleSpec, Partitions
from ppcrs._ppc.quantization import fit_quantizer
from ppcrs._utils.param_validation import Levels, check_choice, check_levels, check_n_jobs

# The maximum number of components of an ensemble.
MAX_ESTIMATORS = 10_000


@dataclass(frozen=True)
class EnsembleBuilder:
    """Counts patterns with a fitted quantizer, and builds ensembles from the counts.

    `seed` defines a sequence of random feature orderings. An ordering id is an index into it.
    """

    class_stats: ClassStats
    feature_names: list[str]
    n_features: int
    quantizer: _native.Quantizer
    fusion: str
    seed: int
    n_jobs: int | None

    @classmethod
    def from_subsample(
        cls,
        subsample: TrainingSubsample,
        levels: Levels,
        fusion: str,
        seed: int,
        n_jobs: int | None,
    ) -> Self:
        """Validate the parameters, and fit the quantizer on `subsample`."""
        fusion = check_choice("fusion", fusion, ("sum", "vote"))
        checked_levels, n_jobs = check_levels(levels), check_n_jobs(n_jobs)
        table, feature_names, _ = subsample.training_set
        quantizer = fit_quantizer(subsample, checked_levels, n_jobs)
        return cls(
            subsample.class_stats, feature_names, table.shape[1], quantizer, fusion, seed, n_jobs
        )

    def count_patterns(
        self, table: NDArray[Any], appearance_ids: AppearanceIds
    ) -> _native.PatternCounts:
        """Quantize the rows of `table`, and count the distinct ones of each class."""
        return _native.PatternCounts.from_table(
            table, self.feature_names, appearance_ids, self.quantizer, self.n_jobs
        )

    def make_spec(
        self,
        ordering_ids: Iterable[int],
        partitions: Partitions,
        class_keys: list[int] | None = None,
    ) -> EnsembleSpec:
        """Specify an ensemble with one component for each of `ordering_ids`.

        `partitions` and `class_keys` are indexed by class id. A class's key selects its random
        stream of orderings, and defaults to its appearance id.
        """
        is_shared = all(partition is partitions[0] for partition in partitions)
        return EnsembleSpec(
            ordering_ids=list(ordering_ids),
            n_features=self.n_features,
            partitions=partitions[:1] if is_shared else partitions,
            class_keys=class_keys or self.class_stats.labels.appearance_id_of_class.tolist(),
            seed=self.seed,
        )

    def build_model(
        self, pattern_counts: _native.PatternCounts, spec: EnsembleSpec
    ) -> _native.Model:
        labels = self.class_stats.labels
        return pattern_counts.build_model(
            self.feature_names, labels, self.quantizer, spec, self.fusion, self.n_jobs
        )
