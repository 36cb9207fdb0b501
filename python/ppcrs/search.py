"""Exact nearest-neighbour search, with scikit-learn's interface."""

from collections.abc import Mapping
from itertools import pairwise
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from ppcrs import _native
from ppcrs._base.estimator import Estimator
from ppcrs._data.arrays import as_table, get_feature_names
from ppcrs._utils.param_validation import check_choice, check_integer, check_n_jobs

__all__ = ["ALGORITHMS", "METRICS", "NearestNeighbors"]

ALGORITHMS = ("auto", "brute", "kd_tree", "vp_tree", "fukunaga_narendra", "gnat", "aesa", "laesa")
METRICS = ("euclidean", "manhattan", "chebyshev", "cosine", "hamming")

_METRIC_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
}
_METRIC_OF_MINKOWSKI_P = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}

type GraphMode = Literal["connectivity", "distance"]


def check_n_neighbors(n_neighbors: Any) -> int:
    return check_integer("n_neighbors", n_neighbors, 1, 2**31 - 1)


def check_algorithm(algorithm: Any) -> str:
    """Validate `algorithm`, and return its name in `ALGORITHMS`."""
    # A Fukunaga-Narendra tree is a ball tree, so scikit-learn's name is accepted for it.
    name = check_choice("algorithm", algorithm, (*ALGORITHMS, "ball_tree"))
    return "fukunaga_narendra" if name == "ball_tree" else name


def _resolve_metric(metric: Any, p: Any, metric_params: Any) -> str:
    """Validate scikit-learn's three metric parameters, and return the name in `METRICS`."""
    if not isinstance(metric_params, Mapping | None):
        raise ValueError(f"metric_params must be a dict or None, not {metric_params!r}")
    options = dict(metric_params or {})
    p = options.pop("p", p)
    if unsupported := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"metric_params {unsupported[0]!r} is not supported: scale the features")
    name = check_choice("metric", metric, ("minkowski", *METRICS, *_METRIC_ALIASES))
    if name != "minkowski":
        return _METRIC_ALIASES.get(name, name)
    if not isinstance(p, Real) or p not in _METRIC_OF_MINKOWSKI_P:
        raise ValueError(f"p must be 1, 2 or infinity, not {p!r}: other powers are not supported")
    return _METRIC_OF_MINKOWSKI_P[float(p)]


class NeighborsMixin(Estimator):
    """The query methods of an estimator that holds a fitted search index in `_search`."""

    n_neighbors: int | None
    algorithm: str
    metric: str
    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    _search: _native.NeighborSearch

    def _build_search(
        self, table: NDArray[Any], feature_names: list[str], standardize: bool
    ) -> _native.NeighborSearch:
        """Validate the parameters and index a copy of `table`, without modifying the estimator."""
        metric = _resolve_metric(self.metric, self.p, self.metric_params)
        # With `n_neighbors=None`, each query supplies its own value.
        n_neighbors = 1 if self.n_neighbors is None else check_n_neighbors(self.n_neighbors)
        algorithm = check_algorithm(self.algorithm)
        n_jobs = check_n_jobs(self.n_jobs)
        return _native.NeighborSearch.fit(
            table, feature_names, standardize, metric, algorithm, n_neighbors, n_jobs
        )

    def _set_search_attributes(self, n_rows: int) -> None:
        """Set the fitted attributes that scikit-learn's neighbour estimators have."""
        self.n_samples_fit_ = n_rows
        self.effective_metric_ = _resolve_metric(self.metric, self.p, self.metric_params)
        self.effective_metric_params_: dict[str, Any] = {}

    @property
    def algorithm_(self) -> str:
        """The search algorithm in use. With ``algorithm="auto"``, it is the selected one."""
        check_is_fitted(self)
        return self._search.algorithm

    def _resolve_n_neighbors(self, n_neighbors: int | None) -> int:
        return check_n_neighbors(self.n_neighbors if n_neighbors is None else n_neighbors)

    def _validate_queries(self, X: Any) -> tuple[NDArray[Any] | None, list[str]]:
        """Return the query table, or None for the training rows, and column names for errors."""
        if X is None:
            check_is_fitted(self)
            return None, []
        queries = self._validate_predict_input(X)
        # The validation ensures that any column names of `X` are the training ones.
        names = self.__dict__.get("feature_names_in_")
        return queries, [] if names is None or type(X) is np.ndarray else names.tolist()

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows to each query, ordered by distance and then by row index.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. If None, each training row is a query, and is not its own neighbour.
        n_neighbors : int, default=None
            The number of neighbours per query. None uses the estimator's ``n_neighbors``.
        return_distance : bool, default=True
            If false, return only the indices.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The distances to the neighbours. Only returned if ``return_distance`` is true.
        indices : ndarray of shape (n_queries, n_neighbors)
            The row indices of the neighbours in the training set.
        """
        n_neighbors = self._resolve_n_neighbors(n_neighbors)
        queries, feature_names = self._validate_queries(X)
        distances, indices = self._search.kneighbors(
            queries, feature_names, n_neighbors, check_n_jobs(self.n_jobs)
        )
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: GraphMode = "connectivity"
    ) -> Any:
        """Return the result of :meth:`kneighbors` as a sparse adjacency matrix.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. If None, each training row is a query, and is not its own neighbour.
        n_neighbors : int, default=None
            The number of neighbours per query. None uses the estimator's ``n_neighbors``.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entry for a neighbour is 1 or its distance.

        Returns
        -------
        graph : sparse matrix of shape (n_queries, n_samples_fit)
            The graph in CSR format. Its type follows scikit-learn's ``sparse_interface`` setting.
        """
        check_choice("mode", mode, ("connectivity", "distance"))
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return self._make_graph(distances.ravel(), indices.ravel(), offsets, mode)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within ``radius`` of each query, including the boundary.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. If None, each training row is a query, and is not its own neighbour.
        radius : float, default=None
            The maximum distance. None uses the estimator's ``radius``, if it has that parameter.
        return_distance : bool, default=True
            If false, return only the indices.
        sort_results : bool, default=False
            Ignored, because the neighbours are always sorted by distance.

        Returns
        -------
        distances : ndarray of shape (n_queries,) of arrays
            The distances to each query's neighbours. Only returned if ``return_distance`` is true.
        indices : ndarray of shape (n_queries,) of arrays
            The row indices of each query's neighbours in the training set.
        """
        neighbors = self._search_radius(X, radius)
        indices, offsets = neighbors.indices, neighbors.offsets
        if not return_distance:
            return _split_by_offsets(indices, offsets)
        return _split_by_offsets(neighbors.distances, offsets), _split_by_offsets(indices, offsets)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: GraphMode = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return the result of :meth:`radius_neighbors` as a sparse adjacency matrix.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. If None, each training row is a query, and is not its own neighbour.
        radius : float, default=None
            The maximum distance. None uses the estimator's ``radius``, if it has that parameter.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entry for a neighbour is 1 or its distance.
        sort_results : bool, default=False
            Ignored, because the neighbours are always sorted by distance.

        Returns
        -------
        graph : sparse matrix of shape (n_queries, n_samples_fit)
            The graph in CSR format. Its type follows scikit-learn's ``sparse_interface`` setting.
        """
        check_choice("mode", mode, ("connectivity", "distance"))
        neighbors = self._search_radius(X, radius)
        return self._make_graph(neighbors.distances, neighbors.indices, neighbors.offsets, mode)

    def count_distances(self, X: Any = None, n_neighbors: int | None = None) -> NDArray[np.int64]:
        """Count the distances to rows or pivots that :meth:`kneighbors` computes for each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. If None, each training row is a query, and is not its own neighbour.
        n_neighbors : int, default=None
            The number of neighbours per query. None uses the estimator's ``n_neighbors``.

        Returns
        -------
        counts : ndarray of shape (n_queries,)
            The number of distance computations for each query.
        """
        n_neighbors = self._resolve_n_neighbors(n_neighbors)
        queries, feature_names = self._validate_queries(X)
        return self._search.count_distances(
            queries, feature_names, n_neighbors, check_n_jobs(self.n_jobs)
        )

    def _search_radius(self, X: Any, radius: Any) -> _native.RadiusNeighbors:
        radius = getattr(self, "radius", None) if radius is None else radius
        if not isinstance(radius, Real):
            raise ValueError(f"radius must be a number, not {radius!r}")
        queries, feature_names = self._validate_queries(X)
        return self._search.radius_neighbors(
            queries, feature_names, float(radius), check_n_jobs(self.n_jobs)
        )

    def _make_graph(
        self, distances: NDArray[Any], indices: NDArray[Any], offsets: NDArray[Any], mode: str
    ) -> Any:
        """Build a CSR matrix. The neighbours of query i are at `offsets[i]:offsets[i + 1]`."""
        values = distances if mode == "distance" else np.ones(len(indices))
        csr_type = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
        return csr_type((values, indices, offsets), shape=(len(offsets) - 1, self.n_samples_fit_))


def _split_by_offsets(values: NDArray[Any], offsets: NDArray[Any]) -> NDArray[np.object_]:
    """Return an object array whose element i is `values[offsets[i]:offsets[i + 1]]`."""
    # Unlike `map`, a generator runs bytecode, so a KeyboardInterrupt can stop it.
    segments = (values[start:end] for start, end in pairwise(offsets.tolist()))
    return np.fromiter(segments, object, len(offsets) - 1)


class NearestNeighbors(NeighborsMixin):
    """Exact nearest-neighbour search. It replaces scikit-learn's class of the same name.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default number of neighbours for :meth:`kneighbors`.
    radius : float, default=1.0
        The default radius for :meth:`radius_neighbors`.
    algorithm : str, default="auto"
        "brute", "kd_tree", "vp_tree", "fukunaga_narendra" (or "ball_tree"), "gnat", "aesa" or
        "laesa". All give the same results. "auto" selects one of the first two by trying them on a
        few rows, and adds an index of k-means cells once enough queries repay it.
    leaf_size : int, default=30
        Ignored, because the leaf size is chosen for the processor's SIMD vectors.
    metric : str, default="minkowski"
        "euclidean", "manhattan", "chebyshev", "cosine", "hamming" or "minkowski".
    p : {1, 2, inf}, default=2
        The exponent of the "minkowski" metric.
    metric_params : dict, optional
        Only the key ``p`` is supported. It overrides the parameter ``p``.
    n_jobs : int or None, default=None
        The number of threads. None uses the cores available to the process, or ``OMP_NUM_THREADS``.

    Examples
    --------
    >>> from ppcrs import NearestNeighbors
    >>> index = NearestNeighbors(n_neighbors=2).fit([[0], [3], [7]])
    >>> distances, rows = index.kneighbors([[6]])
    >>> distances.tolist(), rows.tolist()
    ([[1.0, 3.0]], [[2, 1]])
    """

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the search index from a copy of ``X``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to index.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        table = as_table(X)
        search = self._build_search(table, get_feature_names(X), standardize=False)
        self._set_feature_names(X)
        self._search = search
        self._set_search_attributes(len(table))
        return self
