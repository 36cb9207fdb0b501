"""Editing removes or relabels mislabelled rows, which smooths the boundaries between classes.

Every class is a sampler with ``fit_resample(X, y)``, and has these common parameters:

min_per_class : int, default=1
    If a class would be left with fewer rows, its rows nearest to the class mean are restored.
n_jobs : int or None, default=None
    The number of threads. None uses the cores available to the process, or ``OMP_NUM_THREADS``.
random_state : int, RandomState or None, default=None
    The source of randomness. Only the randomized methods have this parameter.

Every class except :class:`HamamotoBootstrap` sets ``sample_indices_``, the sorted indices of the
retained rows. Distances are Euclidean, so scale the features first. A row is never its own
neighbour, but a duplicate of it can be. A tied vote goes to the tied class with the nearest member.
A "reconstruction" is a rule that is based on the method's name and on recollection, because its
published description was not available.
"""

from typing import ClassVar, Literal

from ppcrs import _native
from ppcrs._base.estimator import draw_seed
from ppcrs._base.reducer import NeighborReducer, Reducer
from ppcrs._data.training_set import TrainingSet
from ppcrs._utils.param_validation import (
    RandomStateLike,
    check_choice,
    check_count,
    check_flag,
    check_integer,
)

__all__ = [
    "ACC",
    "AllKNN",
    "Depuration",
    "GabrielEditing",
    "GeneralizedEditing",
    "GeneticEditing",
    "HamamotoBootstrap",
    "HattoriTakahashi",
    "Holdout",
    "Multiedit",
    "RNGEditing",
    "RepeatedWilson",
    "TomekLinks",
    "Wilson",
]


class Wilson(NeighborReducer):
    """Removes each row that its nearest neighbours misclassify (Wilson, 1972).

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of neighbours that vote on each row.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import Wilson
    >>> X, y = [[0], [1], [2], [3], [8], [9], [10]], list("aababbb")
    >>> Wilson().fit(X, y).sample_indices_.tolist()
    [0, 1, 3, 4, 5, 6]
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.wilson(n_neighbors=self._check_n_neighbors())


class RepeatedWilson(NeighborReducer):
    """Applies :class:`Wilson` to its own output until no row is removed (Tomek, 1976).

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of neighbours that vote on each row.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import RepeatedWilson
    >>> X, y = [[0], [1], [3], [4.5], [5.5], [9], [10]], list("aaaabbb")
    >>> RepeatedWilson(1).fit(X, y).sample_indices_.tolist()
    [0, 1, 2, 5, 6]
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.repeated_wilson(n_neighbors=self._check_n_neighbors())


class AllKNN(NeighborReducer):
    """Removes each row that k-NN misclassifies for any k up to ``n_neighbors`` (Tomek, 1976).

    Every vote is taken on the full input.

    Parameters
    ----------
    n_neighbors : int, default=3
        The largest k that is tested.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import AllKNN
    >>> X, y = [[0], [1], [2], [3], [8], [9], [10]], list("aababbb")
    >>> AllKNN().fit(X, y).sample_indices_.tolist()
    [0, 1, 4, 5, 6]
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.all_knn(n_neighbors=self._check_n_neighbors())


class HattoriTakahashi(NeighborReducer):
    """Keeps a row only if all its nearest neighbours have its class (Hattori and Takahashi, 2000).

    Rows that tie in distance with the last neighbour also count as neighbours.

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of neighbours that must have the row's class.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import HattoriTakahashi
    >>> X, y = [[0], [1], [2], [4], [5], [8], [9], [10]], list("aaaabbbb")
    >>> HattoriTakahashi(2).fit(X, y).sample_indices_.tolist()
    [0, 1, 2, 5, 6, 7]
    """

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.hattori_takahashi(n_neighbors=self._check_n_neighbors())


def _check_min_votes(min_votes: int | None, n_neighbors: int) -> int:
    """Check that `min_votes` is a strict majority of `n_neighbors`. None means the smallest one."""
    min_majority = n_neighbors // 2 + 1
    if min_votes is None:
        return min_majority
    return check_integer("min_votes", min_votes, min_majority, n_neighbors, "n_neighbors = ")


class GeneralizedEditing(Reducer):
    """Relabels each row with the majority class of its neighbourhood (Koplowitz and Brown, 1981).

    A row is removed if no class has ``min_votes`` votes.

    Parameters
    ----------
    n_neighbors : int, default=5
        The size of the neighbourhood, which includes the row itself.
    min_votes : int or None, default=None
        The number of votes that the majority class needs. It must be more than half of
        ``n_neighbors``. None uses the smallest such number.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import GeneralizedEditing
    >>> X, y = [[0], [1], [2], [3], [8], [9], [10]], list("aababbb")
    >>> "".join(GeneralizedEditing(3).fit_resample(X, y)[1])
    'aaaabbb'
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        min_votes: int | None = None,
        min_per_class: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.min_votes = min_votes
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        n_neighbors = check_count("n_neighbors", self.n_neighbors)
        return _native.Reducer.generalized_editing(
            n_neighbors=n_neighbors, min_votes=_check_min_votes(self.min_votes, n_neighbors)
        )


class Depuration(Reducer):
    """Repeats generalized editing without each row's own vote, and then applies :class:`Wilson`.

    The method is from Barandela and Gasca (2000). The schedule is a reconstruction.

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of neighbours that vote on each row.
    min_votes : int or None, default=None
        As in :class:`GeneralizedEditing`.
    max_iter : int, default=5
        The maximum number of relabelling passes. A limit is needed because labels can oscillate.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import Depuration
    >>> X, y = [[0], [1], [2], [3], [8], [9], [10]], list("aababbb")
    >>> "".join(Depuration().fit_resample(X, y)[1])
    'aaaabbb'
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        min_votes: int | None = None,
        max_iter: int = 5,
        min_per_class: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.min_votes = min_votes
        self.max_iter = max_iter
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        max_iter = check_count("max_iter", self.max_iter)
        n_neighbors = check_count("n_neighbors", self.n_neighbors)
        return _native.Reducer.depuration(
            n_neighbors=n_neighbors,
            min_votes=_check_min_votes(self.min_votes, n_neighbors),
            max_iter=max_iter,
        )


class Holdout(Reducer):
    """Splits the rows into random blocks, and edits each by the next (Devijver and Kittler, 1982).

    A row is removed if k-NN on the next block misclassifies it. With fewer rows than blocks, no row
    is removed.

    Parameters
    ----------
    n_neighbors : int, default=1
        The number of neighbours that vote on each row.
    n_blocks : int, default=3
        The number of blocks. It must be at least 3, so that no two blocks classify each other.
    min_per_class, random_state, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> import ppcrs
    >>> X, y = ppcrs.datasets.load("iris")
    >>> len(ppcrs.editing.Holdout(random_state=0).fit_resample(X, y)[0])
    139
    """

    def __init__(
        self,
        n_neighbors: int = 1,
        *,
        n_blocks: int = 3,
        min_per_class: int = 1,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_blocks = n_blocks
        self.min_per_class = min_per_class
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.holdout(
            n_neighbors=check_count("n_neighbors", self.n_neighbors),
            n_blocks=check_count("n_blocks", self.n_blocks, 3),
            random_state=draw_seed(self.random_state),
        )


class Multiedit(Reducer):
    """Repeats :class:`Holdout` with 1-NN, reshuffling for each pass (Devijver and Kittler, 1982).

    It removes a large fraction of a small class. It also stops when a block would have fewer than
    five rows.

    Parameters
    ----------
    n_blocks : int, default=3
        The number of blocks, at least 3.
    n_iter_no_change : int, default=5
        Stop after this many consecutive passes that remove no row.
    min_per_class, random_state, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> import ppcrs
    >>> X, y = ppcrs.datasets.load("iris")
    >>> len(ppcrs.editing.Multiedit(random_state=0).fit_resample(X, y)[0])
    127
    """

    def __init__(
        self,
        n_blocks: int = 3,
        *,
        n_iter_no_change: int = 5,
        min_per_class: int = 1,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_blocks = n_blocks
        self.n_iter_no_change = n_iter_no_change
        self.min_per_class = min_per_class
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.multiedit(
            n_blocks=check_count("n_blocks", self.n_blocks, 3),
            n_iter_no_change=check_count("n_iter_no_change", self.n_iter_no_change),
            random_state=draw_seed(self.random_state),
        )


class _GraphEditing(Reducer):
    """Editing by a vote of each row's neighbours in the graph that `_proximity` names."""

    _proximity: ClassVar[str]

    def __init__(
        self,
        order: Literal[1, 2] = 1,
        *,
        condense: bool = False,
        min_per_class: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.condense = condense
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.graph_editing(
            proximity=self._proximity,
            order=check_integer("order", self.order, 1, 2),
            condense=check_flag("condense", self.condense),
        )


class GabrielEditing(_GraphEditing):
    """Removes each row that its neighbours in the Gabriel graph misclassify.

    The method is from Sánchez, Pla and Ferri (1997). Two rows are adjacent unless a third lies
    inside the sphere that has them as its diameter.

    The squared number of distinct rows times ``n_features`` may be at most 1e11. To exclude dense
    graphs, the number of edges may be at most 1e8, and its product with the numbers of rows and
    features at most 1e14.

    Parameters
    ----------
    order : {1, 2}, default=1
        With 2, a misclassified row gets a second vote, which also counts the neighbours of its
        same-class neighbours.
    condense : bool, default=False
        If true, build the graph of the edited set, and also remove each row whose neighbours all
        have its class. This rule is a reconstruction.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import GabrielEditing
    >>> X, y = [[0], [1], [2], [7], [8], [9]], list("aaabbb")
    >>> GabrielEditing(condense=True).fit(X, y).sample_indices_.tolist()
    [2, 3]
    """

    _proximity = "gabriel"


class RNGEditing(_GraphEditing):
    """Removes each row that its neighbours in the relative neighbourhood graph misclassify.

    It is :class:`GabrielEditing` on a much sparser graph, in which two rows are adjacent unless a
    third is nearer to both than they are to each other.

    Parameters
    ----------
    order : {1, 2}, default=1
        With 2, a misclassified row gets a second vote, which also counts the neighbours of its
        same-class neighbours.
    condense : bool, default=False
        If true, build the graph of the edited set, and also remove each row whose neighbours all
        have its class. This rule is a reconstruction.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import RNGEditing
    >>> X, y = [[0], [1], [2.5], [4], [5], [9], [10]], list("aabaabb")
    >>> RNGEditing().fit(X, y).sample_indices_.tolist()
    [0, 1, 3, 4, 5, 6]
    """

    _proximity = "relative"


class ACC(Reducer):
    """Keeps the rows that classify other rows correctly (Keung and Lam, 2000).

    Each row adds one point to the score of its nearest neighbour, if the two have the same class.

    Parameters
    ----------
    min_points : int, default=1
        The minimum score of a retained row.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import ACC
    >>> ACC().fit([[0], [1], [3], [8], [9]], list("aaabb")).sample_indices_.tolist()
    [0, 1, 3, 4]
    """

    def __init__(
        self, min_points: int = 1, *, min_per_class: int = 1, n_jobs: int | None = None
    ) -> None:
        self.min_points = min_points
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.acc(min_points=check_count("min_points", self.min_points))


class GeneticEditing(Reducer):
    """Selects a subset by a genetic algorithm, for its k-NN accuracy on all rows (Kuncheva, 1995).

    Only the two fitness functions are from the source. The rest is a reconstruction: random pairs
    of parents, one-point crossover, about one mutation per child, and survival of the fittest among
    parents and children.

    Parameters
    ----------
    n_neighbors : int, default=1
        The number of neighbours that vote on each row.
    fitness : {"accuracy", "certainty"}, default="accuracy"
        A correctly classified row adds 1 to "accuracy", and its class's fraction of the votes to
        "certainty".
    population_size : int, default=40
        The number of subsets in each generation, from 2 to 10,000.
    n_generations : int, default=300
        The maximum number of generations. The search stops early if the fitness is perfect.
    min_per_class, random_state, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> import ppcrs
    >>> X, y = ppcrs.datasets.load("iris")
    >>> len(ppcrs.editing.GeneticEditing(random_state=0).fit_resample(X, y)[0])
    10
    """

    def __init__(
        self,
        n_neighbors: int = 1,
        *,
        fitness: Literal["accuracy", "certainty"] = "accuracy",
        population_size: int = 40,
        n_generations: int = 300,
        min_per_class: int = 1,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.fitness = fitness
        self.population_size = population_size
        self.n_generations = n_generations
        self.min_per_class = min_per_class
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.genetic_editing(
            n_neighbors=check_count("n_neighbors", self.n_neighbors),
            fitness=check_choice("fitness", self.fitness, ("accuracy", "certainty")),
            population_size=check_integer("population_size", self.population_size, 2, 10_000),
            n_generations=check_count("n_generations", self.n_generations, 0),
            random_state=draw_seed(self.random_state),
        )


class TomekLinks(Reducer):
    """Removes pairs of rows that are mutual nearest neighbours and have different classes.

    The method is a reconstruction of Tomek (1976).

    Parameters
    ----------
    remove : {"both", "majority"}, default="both"
        Which rows of a pair to remove. "majority" removes only the row from the larger class.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import TomekLinks
    >>> X, y = [[0], [0], [10], [11], [20], [21]], list("abaabb")
    >>> TomekLinks().fit(X, y).sample_indices_.tolist()
    [2, 3, 4, 5]
    """

    def __init__(
        self,
        remove: Literal["both", "majority"] = "both",
        *,
        min_per_class: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.remove = remove
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        remove = check_choice("remove", self.remove, ("both", "majority"))
        return _native.Reducer.tomek_links(remove=remove)


class HamamotoBootstrap(NeighborReducer):
    """Replaces each row by the mean of the nearest rows of its class, including itself.

    The method is from Hamamoto, Uchimura and Tomita (1997). No row is removed.

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of rows in each mean.
    min_per_class, n_jobs
        See :mod:`ppcrs.editing`.

    Examples
    --------
    >>> from ppcrs.editing import HamamotoBootstrap
    >>> HamamotoBootstrap(2).fit_resample([[0], [1], [5], [6]], list("aaab"))[0].ravel().tolist()
    [0.5, 0.5, 3.0, 6.0]
    """

    _replaces_rows = True

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        return _native.Reducer.hamamoto_bootstrap(n_neighbors=self._check_n_neighbors())
