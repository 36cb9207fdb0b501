"""Condensing selects or generates a few prototypes that preserve most of the accuracy of 1-NN.

Most of these methods retain noisy rows, so run an editor such as :class:`ppcrs.editing.Wilson`
first. Every class is a sampler with ``fit_resample(X, y)``, and has these common parameters:

min_per_class : int, default=1
    If a class would have fewer prototypes, its rows nearest to the class mean are restored.
n_jobs : int or None, default=None
    The number of threads. None uses the cores available to the process, or ``OMP_NUM_THREADS``.
random_state : int, RandomState or None, default=None
    The source of randomness. Only the randomized methods have this parameter.

The methods that select rows set ``sample_indices_``, the sorted indices of those rows. The methods
that average rows set ``weights_``, the number of rows that each prototype represents. Distances are
Euclidean, so scale the features first. A "reconstruction" is a rule that is based on the method's
name and on recollection, because its published description was not available.
"""

from typing import ClassVar, Literal

import numpy as np

from ppcrs import _native
from ppcrs._base.estimator import draw_seed
from ppcrs._base.reducer import NeighborReducer, Reducer
from ppcrs._data.training_set import TrainingSet
from ppcrs._utils.param_validation import (
    RandomStateLike,
    check_choice,
    check_count,
    check_count_or_fraction,
    check_flag,
    check_fraction,
)

__all__ = [
    "DROP3",
    "FCNN",
    "LVQ",
    "RSP3",
    "Centroide",
    "Chen",
    "Consistent",
    "Hart",
    "IterativeKNeighbors",
    "IterativeMaxNCN",
    "MaxNCN",
    "MixtGauss",
    "Reconsistent",
    "WeightedCentroide",
]

_DEFAULT_MAX_GROUP_SIZE = 4096
# `n_prototypes=None` means this fraction of the rows, up to the maximum.
_DEFAULT_PROTOTYPE_FRACTION, _MAX_DEFAULT_PROTOTYPES = 0.05, 1000


class _NCNReducer(Reducer):
    """A reducer that builds groups of nearest centroid neighbours (NCN)."""

    def __init__(
        self,
        *,
        max_group_size: int | None = _DEFAULT_MAX_GROUP_SIZE,
        min_per_class: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.max_group_size = max_group_size
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _check_max_group_size(self, training_set: TrainingSet) -> int:
        """Return `max_group_size`. None becomes the row count, which no group can exceed."""
        if self.max_group_size is None:
            return len(training_set.table)
        return check_count("max_group_size", self.max_group_size)


class MaxNCN(_NCNReducer):
    """Repeatedly selects the row with the largest group and removes its members, while any remain.

    The method is from Lozano (2007). A row's group is its sequence of nearest centroid neighbours
    (NCN), up to the first one of another class. In all the NCN methods,
    ``n_samples**2 * n_features`` may be at most 1e12.

    Parameters
    ----------
    max_group_size : int or None, default=4096
        The maximum number of members of a row's group, not counting duplicates of that row. None
        removes the limit, and well-separated classes then take cubic time.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> from ppcrs.condensing import MaxNCN
    >>> X, y = [[0], [1], [3], [7], [12], [14], [19]], list("aaaabbb")
    >>> MaxNCN().fit(X, y).sample_indices_.tolist()
    [0, 5]
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.max_ncn(max_group_size=self._check_max_group_size(training_set))


class IterativeMaxNCN(_NCNReducer):
    """Applies :class:`MaxNCN` to its own output until no row is removed.

    The method is a reconstruction. It retains very few rows, and can lose much accuracy.

    Parameters
    ----------
    max_group_size : int or None, default=4096
        As in :class:`MaxNCN`.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> import ppcrs
    >>> len(ppcrs.condensing.IterativeMaxNCN().fit_resample(*ppcrs.datasets.load("iris"))[0])
    6
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.iterative_max_ncn(
            max_group_size=self._check_max_group_size(training_set)
        )


class IterativeKNeighbors(Reducer):
    """Applies :class:`IterativeMaxNCN` with groups of at most ``n_neighbors`` members.

    The method is a reconstruction from little more than its name.

    Parameters
    ----------
    n_neighbors : int or float, default=0.01
        The maximum number of members of a group. A float is a fraction of the rows, rounded up.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> import ppcrs
    >>> len(ppcrs.condensing.IterativeKNeighbors().fit_resample(*ppcrs.datasets.load("iris"))[0])
    3
    """

    def __init__(
        self, n_neighbors: float = 0.01, *, min_per_class: int = 1, n_jobs: int | None = None
    ) -> None:
        self.n_neighbors = n_neighbors
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        n_rows = len(training_set.table)
        return _native.Reducer.iterative_k_neighbors(
            n_neighbors=check_count_or_fraction("n_neighbors", self.n_neighbors, n_rows)
        )


class Consistent(_NCNReducer):
    """Applies :class:`MaxNCN`, then :class:`Hart`'s rule until 1-NN classifies all rows correctly.

    The method is a reconstruction.

    Parameters
    ----------
    max_group_size : int or None, default=4096
        As in :class:`MaxNCN`.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> import ppcrs
    >>> len(ppcrs.condensing.Consistent().fit_resample(*ppcrs.datasets.load("iris"))[0])
    22
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.consistent(max_group_size=self._check_max_group_size(training_set))


class Reconsistent(_NCNReducer):
    """Applies :class:`MaxNCN`, and adds a subset of the rows that it misclassifies (Lozano, 2007).

    The misclassified rows are themselves reduced by their groups. Despite the name, the result need
    not be consistent: 1-NN on it may misclassify input rows.

    Parameters
    ----------
    max_group_size : int or None, default=4096
        As in :class:`MaxNCN`.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> import ppcrs
    >>> len(ppcrs.condensing.Reconsistent().fit_resample(*ppcrs.datasets.load("iris"))[0])
    20
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.reconsistent(max_group_size=self._check_max_group_size(training_set))


class Centroide(_NCNReducer):
    """Applies :class:`MaxNCN`, but moves each selected row to the mean of itself and its group.

    The method is a reconstruction, with low confidence.

    Parameters
    ----------
    iterate : bool, default=False
        If true, repeat the method on its output until no prototypes merge.
    max_group_size : int or None, default=4096
        As in :class:`MaxNCN`.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> from ppcrs.condensing import Centroide
    >>> X, y = [[0], [1], [3], [7], [12], [14], [19]], list("aaaabbb")
    >>> Centroide().fit_resample(X, y)[0].tolist()
    [[2.75], [15.0]]
    """

    _is_weighted: ClassVar[bool] = False

    def __init__(
        self,
        *,
        iterate: bool = False,
        max_group_size: int | None = _DEFAULT_MAX_GROUP_SIZE,
        min_per_class: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(max_group_size=max_group_size, min_per_class=min_per_class, n_jobs=n_jobs)
        self.iterate = iterate

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.centroide(
            is_weighted=self._is_weighted,
            iterate=check_flag("iterate", self.iterate),
            max_group_size=self._check_max_group_size(training_set),
        )


class WeightedCentroide(Centroide):
    """Applies :class:`Centroide`, weighting each prototype by the number of rows it represents.

    The method is a reconstruction, with low confidence. The two rarely differ without ``iterate``.

    Parameters
    ----------
    iterate : bool, default=False
        If true, repeat the method on its output until no prototypes merge.
    max_group_size : int or None, default=4096
        As in :class:`MaxNCN`.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> from ppcrs.condensing import WeightedCentroide
    >>> X, y = [[0], [1], [3], [7], [12], [14], [19]], list("aaaabbb")
    >>> WeightedCentroide().fit(X, y).weights_.tolist()
    [4, 3]
    """

    _is_weighted = True


def _check_n_prototypes(n_prototypes: float | None, training_set: TrainingSet) -> int:
    """Resolve `n_prototypes`, which is a count, a fraction of the rows or None, to a count."""
    n_rows = len(training_set.table)
    if n_prototypes is None:
        default_count = check_count_or_fraction("n_prototypes", _DEFAULT_PROTOTYPE_FRACTION, n_rows)
        return min(default_count, _MAX_DEFAULT_PROTOTYPES)
    return check_count_or_fraction("n_prototypes", n_prototypes, n_rows)


class MixtGauss(Reducer):
    """Fits a diagonal Gaussian mixture to each class, and returns the means (Lozano, 2007).

    A class accepts an EM step only if 1-NN on all the means then classifies no fewer of its rows
    correctly. Training stops when no class improves; this stopping rule is a reconstruction.

    Parameters
    ----------
    n_prototypes : int, float or None, default=None
        The total number of prototypes, divided equally among the classes and rounded down. No class
        gets more than its number of distinct rows. A float is a fraction of the rows. None uses the
        equal division that is closest to 5% of the rows, with at most 1,000 prototypes.
    jitter : float, default=0.01
        The size of the random offsets of the initial means from their class mean, as a fraction of
        each feature's range.
    warmup_iter : int, default=0
        The number of initial EM steps that are accepted without the 1-NN test. The components start
        close together, and the test can stop training before they separate. Try 30 if the classes
        have curved shapes.
    max_iter : int, default=100
        The maximum number of EM steps after the warm-up.
    min_per_class, random_state, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> from ppcrs.condensing import MixtGauss
    >>> X, y = [[0], [1], [3], [7], [12], [14], [19]], list("aaaabbb")
    >>> MixtGauss(2, jitter=0).fit_resample(X, y)[0].round(9).tolist()
    [[2.75], [15.0]]
    """

    def __init__(
        self,
        n_prototypes: float | None = None,
        *,
        jitter: float = 0.01,
        warmup_iter: int = 0,
        max_iter: int = 100,
        min_per_class: int = 1,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.jitter = jitter
        self.warmup_iter = warmup_iter
        self.max_iter = max_iter
        self.min_per_class = min_per_class
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        n_classes = len(training_set.labels.names)
        if self.n_prototypes is None:
            n_per_class = min(
                round(_DEFAULT_PROTOTYPE_FRACTION * len(training_set.table) / n_classes),
                _MAX_DEFAULT_PROTOTYPES // n_classes,
            )
        else:
            n_per_class = _check_n_prototypes(self.n_prototypes, training_set) // n_classes
        min_per_class = check_count("min_per_class", self.min_per_class, 0)
        return _native.Reducer.mixt_gauss(
            n_prototypes_per_class=max(n_per_class, min_per_class, 1),
            jitter=check_fraction("jitter", self.jitter),
            warmup_iter=check_count("warmup_iter", self.warmup_iter, 0),
            max_iter=check_count("max_iter", self.max_iter, 0),
            random_state=draw_seed(self.random_state),
        )


class Hart(Reducer):
    """Adds each row that 1-NN on the selected rows misclassifies, until none remains (Hart, 1968).

    The result is consistent: it classifies every input row correctly, unless equal rows have
    different classes.

    Parameters
    ----------
    shuffle : bool, default=False
        If true, visit the rows in random order instead of input order.
    min_per_class, random_state, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> from ppcrs.condensing import Hart
    >>> X, y = [[0], [1], [3], [7], [12], [14], [19]], list("aaaabbb")
    >>> Hart().fit(X, y).sample_indices_.tolist()
    [0, 3, 4]
    """

    def __init__(
        self,
        *,
        shuffle: bool = False,
        min_per_class: int = 1,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.shuffle = shuffle
        self.min_per_class = min_per_class
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        shuffle = check_flag("shuffle", self.shuffle)
        # Without shuffling, a `RandomState` that is shared with other estimators must not advance.
        seed = draw_seed(self.random_state) if shuffle else 0
        return _native.Reducer.hart(shuffle=shuffle, random_state=seed)


class Chen(Reducer):
    """Partitions the rows into regions, and returns the mean of each (Chen and Jóźwik, 1996).

    Each step takes the region of largest diameter that has more than one class, and splits it
    between its two farthest rows. ``n_samples**2 * n_features`` may be at most 1e13.

    Parameters
    ----------
    n_prototypes : int, float or None, default=None
        The number of regions. A float is a fraction of the rows. None uses 5% of the rows, with at
        most 1,000 regions. A class that is the majority in no region adds one of its rows, unless
        ``min_per_class`` is 0.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> from ppcrs.condensing import Chen
    >>> X, y = [[0], [1], [3], [7], [12], [14], [19]], list("aaaabbb")
    >>> Chen(2).fit_resample(X, y)[0].tolist()
    [[2.75], [15.0]]
    """

    def __init__(
        self,
        n_prototypes: float | None = None,
        *,
        min_per_class: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        n_prototypes = _check_n_prototypes(self.n_prototypes, training_set)
        return _native.Reducer.chen(n_prototypes=n_prototypes)


class RSP3(Reducer):
    """Splits regions as :class:`Chen` does, until each region has one class (Sánchez, 2004).

    It has the same limit on the input size as :class:`Chen`.

    Parameters
    ----------
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> from ppcrs.condensing import RSP3
    >>> RSP3().fit_resample([[0], [1], [6], [8], [10]], list("aabaa"))[0].tolist()
    [[0.5], [6.0], [8.0], [10.0]]
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.rsp3()


class LVQ(Reducer):
    """Trains prototypes by learning vector quantization (Kohonen, 1995).

    Each step draws a random row. The nearest prototype moves towards the row if they have the same
    class, and away from it otherwise. ``n_steps * n_prototypes * n_features`` may be at most 1e13.

    Parameters
    ----------
    n_prototypes : int, float or None, default=None
        The total number of prototypes, divided in proportion to the class sizes, with at least one
        per class. A float is a fraction of the rows. None uses 5% of the rows, with at most 1,000
        prototypes.
    variant : {"olvq1", "lvq1", "lvq2.1", "lvq3"}, default="olvq1"
        The update rule. "olvq1" has a learning rate for each prototype. "lvq2.1" and "lvq3" move
        the two nearest prototypes.
    learning_rate : float or None, default=None
        The initial learning rate, below 1. None uses 0.3 for "olvq1", and otherwise 0.03.
    n_steps : int or None, default=None
        The number of steps. None uses 40 per prototype for "olvq1", and otherwise 100.
    window : float, default=0.3
        For "lvq2.1" and "lvq3", the width of the band around a decision boundary within which a row
        moves that boundary.
    epsilon : float, default=0.1
        For "lvq3", the learning rate's multiplier if both nearest prototypes have the row's class.
    safeguard : bool, default=True
        If 1-NN has a lower training accuracy on the trained prototypes than on the initial ones,
        train again at 1/4, 1/16 and 1/64 of ``learning_rate``, and return the most accurate of
        those results and the initial prototypes. False is the published rule, which can diverge.
    min_per_class, random_state, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> import ppcrs
    >>> X, y = ppcrs.datasets.load("iris")
    >>> ppcrs.condensing.LVQ(6, random_state=0).fit_resample(X, y)[0].shape
    (6, 4)
    """

    def __init__(
        self,
        n_prototypes: float | None = None,
        *,
        variant: Literal["olvq1", "lvq1", "lvq2.1", "lvq3"] = "olvq1",
        learning_rate: float | None = None,
        n_steps: int | None = None,
        window: float = 0.3,
        epsilon: float = 0.1,
        safeguard: bool = True,
        min_per_class: int = 1,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.variant = variant
        self.learning_rate = learning_rate
        self.n_steps = n_steps
        self.window = window
        self.epsilon = epsilon
        self.safeguard = safeguard
        self.min_per_class = min_per_class
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        variant = check_choice("variant", self.variant, ("olvq1", "lvq1", "lvq2.1", "lvq3"))
        min_per_class = check_count("min_per_class", self.min_per_class, 0)
        class_sizes = np.bincount(training_set.labels.class_ids)
        min_prototypes = int(np.minimum(class_sizes, max(min_per_class, 1)).sum())
        n_requested = _check_n_prototypes(self.n_prototypes, training_set)
        if variant in ("lvq2.1", "lvq3"):
            if n_requested < 2 and self.n_prototypes is not None:
                raise ValueError(
                    f"n_prototypes must be 2 or more, because variant={variant!r} updates two "
                    f"prototypes, but n_prototypes={self.n_prototypes!r} gives {n_requested}"
                )
            n_requested = max(n_requested, 2)
        n_prototypes = min(max(n_requested, min_prototypes), len(training_set.table))
        default_rate, steps_per_prototype = (0.3, 40) if variant == "olvq1" else (0.03, 100)
        learning_rate = default_rate if self.learning_rate is None else self.learning_rate
        n_steps = steps_per_prototype * n_prototypes if self.n_steps is None else self.n_steps
        return _native.Reducer.lvq(
            variant=variant,
            n_prototypes=n_prototypes,
            min_per_class=min_per_class,
            n_steps=check_count("n_steps", n_steps, 0),
            learning_rate=check_fraction("learning_rate", learning_rate, allow_one=False),
            window=check_fraction("window", self.window),
            epsilon=check_fraction("epsilon", self.epsilon),
            safeguard=check_flag("safeguard", self.safeguard),
            random_state=draw_seed(self.random_state),
        )


class FCNN(Reducer):
    """Selects rows by the fast condensed nearest neighbour rule, FCNN1 (Angiulli, 2007).

    The result is consistent, like that of :class:`Hart`, but the row order only breaks ties. The
    method starts from the most central row of each class. In each iteration, every selected row
    adds the nearest row that it misclassifies.

    Parameters
    ----------
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> from ppcrs.condensing import FCNN
    >>> X, y = [[0], [1], [3], [7], [12], [14], [19]], list("aaaabbb")
    >>> FCNN().fit(X, y).sample_indices_.tolist()
    [2, 5]
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.fcnn()


class DROP3(NeighborReducer):
    """Applies Wilson editing, and then removes redundant rows (Wilson and Martinez, 2000).

    A row is redundant if the rows that have it as a neighbour are classified at least as accurately
    without it. The result is meant for k-NN with the same ``n_neighbors``, and no editor needs to
    run first. The input may have at most 100,000 rows.

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of neighbours that vote on each row.
    min_per_class, n_jobs
        See :mod:`ppcrs.condensing`.

    Examples
    --------
    >>> import ppcrs
    >>> len(ppcrs.condensing.DROP3().fit_resample(*ppcrs.datasets.load("iris"))[0])
    14
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.drop3(n_neighbors=self._check_n_neighbors())
