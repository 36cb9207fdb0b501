"""`CompactClassifier`, which encodes its input, runs the model search and refits the best model."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import get_scorer
from sklearn.utils.validation import check_is_fitted

from ppcrs import _native
from ppcrs._base.estimator import draw_seed
from ppcrs._columns.encoder import NO_LAYOUT, ColumnEncoder, allow_raw_input
from ppcrs._columns.raw_duplicates import find_raw_duplicates
from ppcrs._columns.time_order import find_time_order
from ppcrs._data.duplicates import drop_duplicates
from ppcrs._data.splits import uses_default_splits
from ppcrs._data.training_set import TrainingSet
from ppcrs._utils.param_validation import (
    RandomStateLike,
    check_count,
    check_flag,
    check_fraction,
    check_n_jobs,
)
from ppcrs._utils.progress import ProgressCounter
from ppcrs._utils.warnings import suppress_during_validation
from ppcrs.classifiers._base import Classifier
from ppcrs.classifiers.compact._accuracy_warning import warn_on_accuracy_shortfall
from ppcrs.classifiers.compact._candidates import CandidateGenerator
from ppcrs.classifiers.compact._evaluator import CandidateEvaluator, CandidateResult, SplitFeatures
from ppcrs.classifiers.compact._input_stage import InputStageBuilder
from ppcrs.classifiers.compact._refit import Refitter
from ppcrs.classifiers.compact._search import TYPICAL_CANDIDATE_COUNT, ModelSearch
from ppcrs.classifiers.compact._splits import make_splits
from ppcrs.classifiers.compact._time_column import is_time_column_useful
from ppcrs.classifiers.learned._prepared_data import PreparedDataCache
from ppcrs.classifiers.neighbors import KNeighborsClassifier

# The smallest learned predictor takes less than this, beyond its labels and its input stage.
_MAX_MINIMAL_PREDICTOR_BYTES = 256


class CompactClassifier(Classifier):
    """Search for the most accurate model within a size budget, or the smallest accurate model.

    The search evaluates several kinds of learned prototypes on held-out training rows, and refits
    the best candidate on all rows. A candidate that loses most of the recall that k-NN has for some
    class ranks below every candidate that does not.

    Text columns and missing values are encoded by a :class:`ppcrs.ColumnEncoder`. Unless
    ``max_bytes`` is large enough for them, the model file leaves out unused columns and categories.

    Parameters
    ----------
    max_bytes : int or None, default=None
        The maximum size of the model file. The file is smaller if a larger one is no more accurate.
        If no model fits, ``fit`` raises ``ValueError`` with the minimum size.
    max_accuracy_loss : float, default=0.005
        Used if ``max_bytes`` is None: the maximum amount by which the score may be lower than that
        of the best model in the search, which includes k-NN with a tuned k. If no allowed candidate
        meets it, ``fit`` selects the smallest one within ``max_accuracy_loss`` of the best allowed
        one, and warns if the shortfall exceeds the standard error of its accuracy.
    store_rows : bool, default=False
        Whether to also evaluate models whose file contains training rows: k-NN, condensed sets and
        PPC ensembles.
    scoring : str, callable or None, default=None
        Any scikit-learn scorer. It is called with arrays. None means accuracy.
    cv : int, splitter, iterable of splits or None, default=None
        None uses splits of stratified five-fold cross-validation: one on a large table, and up to
        ten on a tiny one. None and integers keep duplicate rows in one fold, and validate a frame
        that is sorted by a timestamp column forward in time. With ``groups``, they keep each group
        in one fold.
    random_state : int, RandomState or None, default=None
        Seeds the default splits and the candidates.
    n_jobs : int or None, default=None
        The number of threads. None uses the process's cores, or ``OMP_NUM_THREADS``.

    Attributes
    ----------
    encoder_ : ppcrs.ColumnEncoder
        The fitted encoder of the input columns.
    best_estimator_ : ppcrs classifier
        The selected classifier. Its input is the output of ``encoder_``.
    search_results_ : pandas.DataFrame
        One row for each candidate, the best first.
    accuracy_shortfall_ : float
        The amount by which the model's loss against the best candidate exceeds
        ``max_accuracy_loss``. It is 0 if the loss is within that limit, or if ``max_bytes`` is set.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The sum of ``best_estimator_.feature_importances_`` over the features of each input column.
        A model that stores rows has no such attribute.
    time_column_ : column name or None
        The timestamp column by which the candidates were validated forward in time. It is used as a
        feature only if that improves the validation score.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    model_ : ppcrs.Model
        The fitted model, including the encoder.

    Examples
    --------
    >>> import ppcrs
    >>> train, test = (ppcrs.datasets.load("digits", split) for split in ("train", "test"))
    >>> classifier = ppcrs.CompactClassifier(max_bytes=4096, random_state=0).fit(*train)
    >>> classifier.model_.nbytes <= 4096, classifier.score(*test) > 0.96
    (True, True)
    """

    def __init__(
        self,
        max_bytes: int | None = None,
        *,
        max_accuracy_loss: float = 0.005,
        store_rows: bool = False,
        scoring: Any = None,
        cv: Any = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_bytes = max_bytes
        self.max_accuracy_loss = max_accuracy_loss
        self.store_rows = store_rows
        self.scoring = scoring
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Run the search, and refit the best candidate on all rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The training rows. They may have text columns and missing values.
        y : array-like of shape (n_samples,)
            The class labels.
        groups : array-like of shape (n_samples,), optional
            Group labels. The rows of one group are never split between training and validation.

        Returns
        -------
        self : CompactClassifier
            The fitted classifier.

        Raises
        ------
        ValueError
            If no model fits in ``max_bytes``. The message gives the minimum size.
        """
        self._fit_with_encoder(X, y, groups, ColumnEncoder(), NO_LAYOUT)
        self._warn_on_accuracy_shortfall()
        return self

    def _warn_on_accuracy_shortfall(self) -> None:
        """Warn if the fitted model misses `max_accuracy_loss`, or loses the recall of a class."""
        shortfall = self.accuracy_shortfall_
        warn_on_accuracy_shortfall(
            shortfall if shortfall > self._score_standard_error else 0.0,
            float(self.max_accuracy_loss),
            self._loses_class_recall,
        )

    def _fit_with_encoder(
        self, X: Any, y: Any, groups: Any, encoder: ColumnEncoder, layout: _native.FileLayout
    ) -> Self:
        """Fit `encoder` in place and run the search, without the accuracy warning of `fit`.

        The model stores `encoder` and `layout`, so both count toward `max_bytes`.
        """
        max_bytes = None if self.max_bytes is None else check_count("max_bytes", self.max_bytes)
        max_accuracy_loss = check_fraction("max_accuracy_loss", self.max_accuracy_loss)
        scorer, n_jobs = get_scorer(self.scoring), check_n_jobs(self.n_jobs)
        store_rows = check_flag("store_rows", self.store_rows)
        max_category_bytes = None if max_bytes is None else max_bytes // 2
        encoder.set_params(max_category_bytes=max_category_bytes, ignore=())
        features = encoder._fit_transform_or_passthrough(X, y)
        table, _, labels = training_set = TrainingSet.from_xy(features, y)
        duplicates = find_raw_duplicates(X, labels.class_ids, encoder.drop_ids)
        y = labels.decode_classes()[labels.class_ids]
        seed = draw_seed(self.random_state) % 2**32
        distinct_indices = drop_duplicates(np.arange(len(y)), duplicates)
        has_default_splits = uses_default_splits(self.cv, groups)
        time_order = find_time_order(X, labels.class_ids) if has_default_splits else None
        if time_order and not is_time_column_useful(encoder, X, labels, time_order, seed, n_jobs):
            with suppress_during_validation():
                encoder.set_params(ignore=[time_order.column_index])
                features = encoder._fit_transform_or_passthrough(X, y)
            table, _, labels = training_set = TrainingSet.from_xy(features, y)

        input_stage = InputStageBuilder(encoder, X, layout)
        prepared_data = PreparedDataCache(training_set, seed, n_jobs)
        generator = CandidateGenerator(prepared_data, input_stage, seed, store_rows)
        refitter = Refitter(generator, features, y, distinct_indices, n_jobs)
        # Only a scorer can need the original labels. Otherwise the candidates are trained on
        # appearance ids, so that renaming the classes cannot change the result.
        search_classes = (
            y[labels.first_rows] if scorer else labels.appearance_id_of_class.astype(np.int64)
        )
        search_y = search_classes[labels.class_ids]
        # Models of constant rows measure what the labels and the input stage add to a file.
        rows, first_rows = np.zeros((len(search_classes), table.shape[1])), labels.first_rows
        bare_model = KNeighborsClassifier(1).fit(rows, search_classes).model_
        full_model = input_stage.build(KNeighborsClassifier(1).fit(rows, y[first_rows]), None)
        if max_bytes is not None and max_bytes < full_model.nbytes + _MAX_MINIMAL_PREDICTOR_BYTES:
            refitter.check_budget(max_bytes)
        splits = make_splits(
            self.cv,
            training_set,
            search_y,
            groups,
            seed,
            scorer is not None,
            duplicates,
            time_order,
        )
        split_features = None
        # The encoder is refitted on each split if it uses the labels, and also for validation
        # forward in time, where the test rows must lie outside the range that it was fitted on.
        if encoder.uses_labels_ or time_order is not None:
            split_features = [
                SplitFeatures(*encoder._encode_split(X, y, *split)) for split in splits
            ]
        with ProgressCounter("trying models", TYPICAL_CANDIDATE_COUNT) as progress:
            evaluator = CandidateEvaluator(
                table=table,
                class_ids=labels.class_ids,
                classes=search_classes,
                splits=splits,
                scorer=scorer,
                tolerance=max_accuracy_loss if max_bytes is None else 0.0,
                generator=generator,
                metadata_bytes=full_model.nbytes - bare_model.nbytes,
                n_jobs=n_jobs,
                progress=progress,
                duplicates=duplicates,
                split_features=split_features,
            )
            search = ModelSearch(evaluator, generator)
            if max_bytes is None:
                results = search.search_smallest(max_accuracy_loss)
            else:
                results = search.search_within_budget(max_bytes)

        finalists = [
            result
            for result in results
            if search.is_allowed(result) and (max_bytes is None or result.nbytes <= max_bytes)
        ]
        selected, best_estimator, model = refitter.refit_best(finalists, max_bytes)
        self._set_model(model, X)
        self.encoder_, self.best_estimator_ = encoder, best_estimator
        self.search_results_ = _make_results_frame(results, search.baseline, selected)
        self.time_column_ = None if time_order is None else time_order.column
        self.accuracy_shortfall_, self._loses_class_recall = 0.0, False
        self._score_standard_error = results[0].estimate_standard_error(len(distinct_indices))
        if max_bytes is None:
            target_score = search.best_score - max_accuracy_loss
            self.accuracy_shortfall_ = max(target_score - results[0].score, 0.0)
            self._loses_class_recall = not search.meets_recall_target(results[0], max_accuracy_loss)
        return self

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        check_is_fitted(self)
        importances = self.best_estimator_.feature_importances_
        counts = self.encoder_._input_stage.columns.feature_counts
        sums = np.bincount(np.repeat(np.arange(len(counts)), counts), importances, len(counts))
        return sums.astype(np.float64)

    def _as_table(self, X: Any) -> NDArray[Any]:
        return self.model_._parse_by_position(X)

    def __sklearn_tags__(self) -> Any:
        return allow_raw_input(super().__sklearn_tags__())


def _make_results_frame(
    results: list[CandidateResult], baseline: CandidateResult, selected: Classifier
) -> pd.DataFrame:
    """Build `search_results_`. `selected` is the candidate that was refitted as the model."""
    return pd.DataFrame(
        {
            "method": type(result.estimator).__name__,
            "params": result.estimator.get_params(deep=False),
            "bytes": result.nbytes,
            "score": result.score,
            "balanced_accuracy": result.balanced_accuracy,
            "keeps_classes": result.keeps_classes_of(baseline),
            "n_splits": len(result.scores),
            "baseline": result is baseline,
            "chosen": result.estimator is selected,
        }
        for result in results
    )
