"""The search strategy: which candidates are evaluated, in which order, and how they are ranked."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from ppcrs.classifiers.compact._candidates import CandidateGenerator, Recipe
from ppcrs.classifiers.compact._evaluator import CandidateEvaluator, CandidateResult
from ppcrs.classifiers.neighbors import N_NEIGHBORS_GRID, KNeighborsClassifier
from ppcrs.classifiers.ppc import PPCClassifier
from ppcrs.classifiers.prototypes import PrototypeClassifier
from ppcrs.condensing import FCNN
from ppcrs.editing import Wilson

# The approximate number of candidates in a search, which is the total of the progress bar.
TYPICAL_CANDIDATE_COUNT = 16
# Without `max_bytes`, the search starts with this many free bytes, and some more for each feature.
_INITIAL_FREE_BYTES, _INITIAL_BYTES_PER_FEATURE, _MAX_INITIAL_FREE_BYTES = 2048, 16, 16_384
# It multiplies them by this while the score improves.
_GROWTH_FACTOR = 4
# It then bisects the logarithm of the free bytes, from this minimum, down to this ratio.
_MIN_FREE_BYTES, _BUDGET_RESOLUTION = 32, 1.7
# If k-NN scores higher on a table of at most this many values, each family is tried with these
# fractions of its prototypes. 0 leaves one for each class, which is a linear classifier.
_MAX_VALUES_FOR_ALL_VARIANTS, _FALLBACK_FACTORS = 5000, (0.4, 0.15, 0.0)
# If no candidate is acceptable, this many of the best pruned ones are scored on all splits.
_MAX_COMPLETED_CANDIDATES = 3
# The balanced accuracy may be this much further below the baseline than `max_accuracy_loss`.
_BALANCED_ACCURACY_TOLERANCE = 0.02
# A distilled model varies less between samples and seeds. Another learned candidate must therefore
# beat it by this many standard errors, so that validation noise rarely decides between them.
_UNDISTILLED_PENALTY = 0.5
_WIDE_COMPONENT_FACTOR = 1.6
# With more features, prototypes without a projection are tried only if there are many classes.
_MAX_NARROW_FEATURES, _MIN_MANY_CLASSES = 100, 16
# The features have a common scale if the median range is at least this fraction of the largest.
_MIN_COMMON_RANGE_RATIO = 0.5
# The size of a PPC ensemble: about this many bytes for each row and component.
_PPC_BYTES_PER_ROW_AND_COMPONENT = 5
_MAX_PPC_ESTIMATORS = 33


class _BudgetSortKey(NamedTuple):
    """The criteria of the search with `max_bytes`, in order of priority. Greater is better."""

    is_feasible: bool
    is_complete: bool
    keeps_classes: bool
    smoothed_score: float
    negative_nbytes: int


class ModelSearch:
    """One search for a compact model. The constructor tunes the k-NN `baseline`."""

    def __init__(self, evaluator: CandidateEvaluator, generator: CandidateGenerator) -> None:
        self._evaluator, self._generator = evaluator, generator
        self._store_rows = generator.store_rows
        # The recipe of each learned result, by the `id` of the result.
        self._recipes: dict[int, Recipe] = {}
        min_train_size = min(map(len, evaluator.distinct_train_indices))
        grid = [n_neighbors for n_neighbors in N_NEIGHBORS_GRID if n_neighbors <= min_train_size]
        # `standardize` is selected first, with the second value of the grid if there is one.
        initial_n_neighbors = grid[:2][-1]
        incumbent = evaluator.evaluate(KNeighborsClassifier(initial_n_neighbors, standardize=True))
        # k-NN rejects unscaled features whose distances would overflow.
        with suppress(ValueError):
            unscaled = evaluator.evaluate(KNeighborsClassifier(initial_n_neighbors))
            incumbent = _select_best_result([incumbent, unscaled])
        self._standardize = incumbent.estimator.get_params()["standardize"]
        candidates = (
            KNeighborsClassifier(n_neighbors, standardize=self._standardize) for n_neighbors in grid
        )
        self.baseline = _select_best_result(
            evaluator.evaluate(candidate, incumbent) for candidate in candidates
        )
        if self.baseline.score == -math.inf:
            raise ValueError("scoring is not defined on any split: it gave NaN for k-NN")

    def is_allowed(self, result: CandidateResult) -> bool:
        """Return whether `store_rows` permits the candidate as the final model."""
        return self._store_rows or not result.stores_rows

    def meets_recall_target(self, result: CandidateResult, max_accuracy_loss: float) -> bool:
        """Return whether the balanced accuracy and each class's recall are near the baseline's."""
        target = self.baseline.balanced_accuracy - max_accuracy_loss - _BALANCED_ACCURACY_TOLERANCE
        return result.balanced_accuracy >= target and result.keeps_classes_of(self.baseline)

    @property
    def best_score(self) -> float:
        """The highest score of any candidate so far, whether or not `store_rows` allows it."""
        return max(
            result.score for result in self._evaluator.results.values() if result.is_complete
        )

    def search_within_budget(self, max_bytes: int) -> list[CandidateResult]:
        """Search for the best model of at most `max_bytes`. Return all results, the best first."""
        evaluator, best = self._evaluator, self._search_recipes(max_bytes)
        if self._store_rows:
            self._evaluate_row_storing_models(max_bytes, best)
        # A model that stores rows has no Brier score, so it is compared as if it had the best's.
        offset = 0.0 if best is None else self._get_sort_key(best).smoothed_score - best.score

        def get_sort_key(result: CandidateResult) -> _BudgetSortKey:
            key = self._get_sort_key(result, max_bytes)
            return key._replace(smoothed_score=key.smoothed_score + offset * result.stores_rows)

        return sorted(evaluator.results.values(), key=get_sort_key, reverse=True)

    def _get_sort_key(self, result: CandidateResult, max_bytes: float = math.inf) -> _BudgetSortKey:
        is_undistilled = result.estimator.get_params().get("distillation") == 0
        standard_error = result.estimate_standard_error(self._evaluator.n_distinct_rows)
        penalty = _UNDISTILLED_PENALTY * standard_error * is_undistilled
        return _BudgetSortKey(
            is_feasible=result.nbytes <= max_bytes and self.is_allowed(result),
            is_complete=result.is_complete,
            keeps_classes=result.keeps_classes_of(self.baseline),
            smoothed_score=result.smoothed_score - penalty,
            negative_nbytes=-result.nbytes,
        )

    def _search_recipes(self, max_bytes: int) -> CandidateResult | None:
        """Evaluate one recipe of each family, and then variants of the best. Return the best."""
        best = self._evaluate_recipes(self._families, max_bytes, None)
        if best is None:
            return self._evaluate_smallest(max_bytes)
        return self._evaluate_recipes(self._list_variants(best), max_bytes, best)

    def _evaluate_smallest(self, max_bytes: float) -> CandidateResult | None:
        candidate = self._generator.make_smallest_candidate()
        if (candidate.nbytes or 0) > max_bytes:
            return None
        result = self._evaluator.evaluate_all([candidate])[0]
        self._recipes[id(result)] = Recipe(standardize=False, distills=False)
        return result

    @property
    def _has_many_classes(self) -> bool:
        return len(self._evaluator.classes) >= _MIN_MANY_CLASSES

    @cached_property
    def _families(self) -> list[Recipe]:
        """A distilled recipe, and geometric ones whose classes follow the distances."""
        table = self._evaluator.table
        recipes = [Recipe(standardize=True, distills=False)]
        if self._generator.prepared_data.get(True).has_teacher:
            recipes.append(Recipe(standardize=True, distills=True))
        # The bounds are halved so that their difference cannot overflow.
        half_ranges = table.max(axis=0) / 2 - table.min(axis=0) / 2
        has_common_scale = np.median(half_ranges) >= _MIN_COMMON_RANGE_RATIO * half_ranges.max()
        if has_common_scale or not self._standardize:
            recipes.append(Recipe(standardize=False, distills=False))
            # Embeddings of many classes need all their dimensions, and few prototypes.
            if table.shape[1] > _MAX_NARROW_FEATURES and self._has_many_classes:
                recipes.append(Recipe(standardize=False, distills=False, component_factor=None))
        return recipes

    def _list_variants(self, result: CandidateResult) -> list[Recipe]:
        """Return the recipes that differ from that of `result` in one choice."""
        recipe, params = self._recipes[id(result)], result.estimator.get_params()
        if params["n_components"] == params["max_features"]:
            variants = [recipe._replace(component_factor=None, is_fine_grained=True)]
        else:
            variants = [recipe._replace(component_factor=_WIDE_COMPONENT_FACTOR)]
        if params["max_features"] <= _MAX_NARROW_FEATURES or self._has_many_classes:
            variants.append(recipe._replace(component_factor=None))
        if not recipe.distills:
            variants.append(recipe._replace(has_linear_maps=True))
        # On a small or noisy table, fewer prototypes than the budget allows can score higher.
        return [*variants, recipe._replace(prototype_factor=0.25)]

    def _evaluate_recipes(
        self, recipes: list[Recipe], max_bytes: int, incumbent: CandidateResult | None
    ) -> CandidateResult | None:
        """Evaluate those of `recipes` that fit, and return the best of them and `incumbent`."""
        pairs = [(recipe, self._generator.make_candidate(recipe, max_bytes)) for recipe in recipes]
        candidates = {recipe: candidate for recipe, candidate in pairs if candidate is not None}
        results = self._evaluator.evaluate_all([*candidates.values()], incumbent)
        for recipe, result in zip(candidates, results, strict=True):
            self._recipes.setdefault(id(result), recipe)
        return max(filter(None, [incumbent, *results]), key=self._get_sort_key, default=None)

    def search_smallest(self, max_accuracy_loss: float) -> list[CandidateResult]:
        """Search for the smallest model that is within `max_accuracy_loss` of the best one.

        Return all results: the acceptable ones first, and each group by ascending size.
        """
        # `results` is a view, so it includes the candidates that are evaluated below.
        results = self._evaluator.results.values()
        self._shrink_model(self._search_best_model(max_accuracy_loss), max_accuracy_loss)

        def list_acceptable() -> list[CandidateResult]:
            return [result for result in results if self._is_acceptable(result, max_accuracy_loss)]

        if self._store_rows:
            max_bytes = min(result.nbytes for result in list_acceptable() or [self.baseline])
            self._evaluate_row_storing_models(max_bytes, self.baseline)
        if not (accepted := list_acceptable()):
            top_scoring = self._select_top_scoring(max_accuracy_loss)
            # That call completes some pruned candidates, which can make one of them acceptable.
            accepted = list_acceptable() or top_scoring
        accepted_ids = set(map(id, accepted))
        return sorted(
            results,
            key=lambda result: (id(result) not in accepted_ids, result.nbytes, -result.score),
        )

    def _is_acceptable(self, result: CandidateResult, max_accuracy_loss: float) -> bool:
        return (
            result.is_complete
            and self.is_allowed(result)
            and result.score >= self.best_score - max_accuracy_loss
            and self.meets_recall_target(result, max_accuracy_loss)
        )

    def _search_best_model(self, max_accuracy_loss: float) -> CandidateResult:
        """Return the best learned model, from budgets that grow while that raises the score."""
        base_bytes = max(map(self._generator.estimate_fixed_bytes, self._families))
        n_features = self._evaluator.table.shape[1]
        free_bytes = _INITIAL_FREE_BYTES + _INITIAL_BYTES_PER_FEATURE * n_features
        free_bytes = min(free_bytes, _MAX_INITIAL_FREE_BYTES)
        while (best := self._search_recipes(base_bytes + free_bytes)) is None:
            free_bytes *= _GROWTH_FACTOR
        # A model that leaves much of its budget unused has all the prototypes that its rows allow.
        while best.nbytes > (base_bytes + free_bytes) / 2:
            previous, free_bytes = best, _GROWTH_FACTOR * free_bytes
            recipes = [self._recipes[id(best)]]
            best = self._evaluate_recipes(recipes, base_bytes + free_bytes, best) or best
            if best.score <= previous.score + max_accuracy_loss:
                break
        # A small table's scores are noisy and its fits are quick, so it gets more attempts.
        is_small = self._evaluator.table.size <= _MAX_VALUES_FOR_ALL_VARIANTS
        for family in self._families if is_small else []:
            if best.score >= self.baseline.score - max_accuracy_loss:
                break
            recipes = [family._replace(prototype_factor=factor) for factor in _FALLBACK_FACTORS]
            best = self._evaluate_recipes(recipes, base_bytes + free_bytes, best) or best
        return best

    def _shrink_model(self, best: CandidateResult, max_accuracy_loss: float) -> None:
        """Search for the smallest budget at which the family of `best` is acceptable."""
        base_bytes = self._generator.estimate_fixed_bytes(recipe := self._recipes[id(best)])
        # A small budget favors a projection, even if `best` has none.
        recipes = [*dict.fromkeys([recipe._replace(prototype_factor=1.0), Recipe(*recipe[:2])])]
        results = self._evaluator.results.values()

        def get_upper_bound() -> int:
            sizes = (r.nbytes for r in results if self._is_acceptable(r, max_accuracy_loss))
            return min([best.nbytes, *sizes]) - base_bytes

        failed_bytes = float(_MIN_FREE_BYTES)
        while (upper_bound := get_upper_bound()) > _BUDGET_RESOLUTION * failed_bytes:
            free_bytes = round(math.sqrt(failed_bytes * upper_bound))
            self._evaluate_recipes(recipes, base_bytes + free_bytes, best)
            if get_upper_bound() > free_bytes:
                failed_bytes = free_bytes

    def _select_top_scoring(self, max_accuracy_loss: float) -> list[CandidateResult]:
        """Return the allowed results whose score is within `max_accuracy_loss` of the best one.

        The caller takes the smallest, so a larger file must gain more than `max_accuracy_loss`.
        """
        allowed = list(filter(self.is_allowed, self._evaluator.results.values()))
        pruned = [result for result in allowed if not result.is_complete]
        for result in sorted(pruned, key=lambda result: -result.score)[:_MAX_COMPLETED_CANDIDATES]:
            self._evaluator.complete_evaluation(result)
        complete = [result for result in allowed if result.is_complete]
        eligible = [
            result for result in complete if result.keeps_classes_of(self.baseline)
        ] or complete
        min_score = max(result.score for result in eligible) - max_accuracy_loss
        return [result for result in eligible if result.score >= min_score]

    def _evaluate_row_storing_models(
        self, max_bytes: int, incumbent: CandidateResult | None
    ) -> None:
        """Evaluate the condensed sets, quantized k-NN and PPC ensemble that may fit `max_bytes`."""
        evaluator = self._evaluator
        n_rows, n_features = evaluator.n_distinct_rows, evaluator.table.shape[1]
        may_fit_condensed = True
        for bits in (4, 8):
            condensed = PrototypeClassifier(
                [Wilson(), FCNN()], standardize=self._standardize, bits=bits
            )
            if may_fit_condensed:
                may_fit_condensed = evaluator.evaluate(condensed, incumbent).nbytes < max_bytes
            # k-NN on all rows, quantized, stays accurate where the other candidates lose too much.
            if n_rows * n_features * bits / 8 < max_bytes:
                n_neighbors = self.baseline.estimator.get_params()["n_neighbors"]
                unreduced = clone(condensed).set_params(reducers=[], n_neighbors=n_neighbors)
                evaluator.evaluate(unreduced, incumbent)
        # An ensemble also takes half a byte for each value.
        component_bytes_per_row = max_bytes // n_rows - n_features // 2
        n_estimators = min(
            component_bytes_per_row // _PPC_BYTES_PER_ROW_AND_COMPONENT, _MAX_PPC_ESTIMATORS
        )
        if n_estimators > 0:
            # The table may exceed a limit of PPC, and the search does not depend on this candidate.
            with suppress(ValueError):
                ensemble = PPCClassifier(n_estimators, random_state=self._generator.seed)
                evaluator.evaluate(ensemble, incumbent)


def _select_best_result(results: Iterable[CandidateResult]) -> CandidateResult:
    """Return the result with the highest score. A pruned one ranks below all complete ones."""
    return max(results, key=lambda result: (result.is_complete, result.score))
