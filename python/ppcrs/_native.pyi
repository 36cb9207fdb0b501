from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

type _Vector[Cell: np.generic] = np.ndarray[tuple[int], np.dtype[Cell]]

__version__: str
MAX_ROWS: int
MAX_FEATURES: int
MAX_CLASSES: int
QUIET_SECONDS: float
SIMD_LEVEL: str

def available_simd_levels() -> list[str]: ...
def count_threads(n_jobs: int | None) -> int: ...
def moments(table: NDArray[Any], names: list[str]) -> tuple[list[float], list[float]]: ...
def first_copies(table: NDArray[Any]) -> NDArray[np.intp]: ...
def precedence(class_of_row: NDArray[np.uint32], n_classes: int) -> list[int]: ...
def check_finite(table: NDArray[Any], names: list[str]) -> None: ...
def shares(
    votes: tuple[NDArray[np.uint32], NDArray[np.float64], list[int]],
) -> NDArray[np.float64]: ...
def winners(
    votes: tuple[NDArray[np.uint32], NDArray[np.float64], list[int]],
) -> _Vector[np.intp]: ...
def nearest_values(
    table: NDArray[Any],
    names: list[str],
    values: NDArray[np.float64],
    starts: NDArray[np.uintp],
    first_rows: NDArray[np.uintp],
) -> NDArray[np.uintp]: ...
def write_atomically(path: str | PathLike[str], parts: Iterable[bytes]) -> None: ...

class TextFault(ValueError): ...

def parse_numbers(cells: Sequence[str], decimal: str) -> NDArray[np.float64]: ...
def first_records(
    block: bytes, marks: tuple[str, str, str, bool, bool], most: int
) -> list[tuple[list[str], int]]: ...
def read_columns(
    block: bytes,
    marks: tuple[str, str, str, bool, bool],
    width: int,
    numbers: Sequence[int],
    texts: Sequence[int],
) -> tuple[
    NDArray[np.float64], list[tuple[NDArray[np.uint32], list[str]]], NDArray[np.uintp], int, int
]: ...
def write_rows(
    classes: NDArray[np.intp], starts: list[bytes], numbers: NDArray[np.float64], end: bytes
) -> bytes: ...
def expand_columns(
    table: NDArray[Any], fills: list[float], categories: list[tuple[int, list[str]]]
) -> NDArray[np.float64]: ...

@final
class Quantiser:
    def __new__(cls, state: bytes) -> Self: ...
    @staticmethod
    def fit(
        table: NDArray[Any],
        names: list[str],
        levels: int | str | None,
        class_of_row: NDArray[np.uint32] | None,
        n_jobs: int | None,
    ) -> Quantiser: ...
    def marks(
        self, table: NDArray[Any], names: list[str], n_jobs: int | None
    ) -> NDArray[np.uint8]: ...
    def values(self) -> list[float]: ...

@final
class Model:
    @staticmethod
    def load(path: str | PathLike[str], mmap: bool) -> Model: ...
    @staticmethod
    def from_bytes(data: bytes) -> Model: ...
    def save(self, path: str | PathLike[str]) -> None: ...
    def behind(
        self, n_inputs: int, steps: list[tuple[str, list[float]]], names: list[str]
    ) -> Model: ...
    def behind_columns(
        self,
        fills: list[float],
        categories: list[tuple[int, list[str]]],
        layout: tuple[list[int], str],
        names: list[str],
    ) -> Model: ...
    @property
    def categories(self) -> list[tuple[int, list[str]]] | None: ...
    @property
    def layout(self) -> tuple[list[int], str]: ...
    def to_bytes(self) -> bytes: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def n_features(self) -> int: ...
    @property
    def feature_names(self) -> list[str]: ...
    @property
    def labels(self) -> tuple[str, list[str]]: ...
    def describe(self) -> dict[str, int | str]: ...
    def predict(self, table: NDArray[Any], n_jobs: int | None) -> _Vector[np.intp]: ...
    def predict_if_ready(self, table: object, n_jobs: int | None) -> _Vector[np.intp] | None: ...
    def predict_proba(self, table: NDArray[Any], n_jobs: int | None) -> NDArray[np.float64]: ...

@final
class PpcPlan:
    def __new__(
        cls, arguments: tuple[list[int], int, list[list[list[int]]], list[int], int]
    ) -> Self: ...
    def orderings(self) -> list[list[list[list[int]]]]: ...

@final
class Patterns:
    def __new__(cls, state: bytes) -> Self: ...
    @staticmethod
    def of(
        table: NDArray[Any],
        names: list[str],
        rank_of_row: NDArray[np.uint32],
        quantiser: Quantiser,
        n_jobs: int | None,
    ) -> Patterns: ...
    def copy(self) -> Patterns: ...
    def add(self, later: Patterns) -> None: ...
    def freeze(
        self,
        names: list[str],
        labels: tuple[str, list[str]],
        ranks: list[int],
        quantiser: Quantiser,
        plan: PpcPlan,
        by_vote: bool,
        n_jobs: int | None,
    ) -> Model: ...

def join_ensembles(first: Model, others: list[Model]) -> Model: ...
def fit_synthetic(
    table: NDArray[Any],
    names: list[str],
    class_of_row: NDArray[np.uint32],
    labels: tuple[str, list[str]],
    partitions: list[list[list[int]]],
    standardize: bool,
    n_jobs: int | None,
) -> Model: ...
def count_hits(
    model: Model,
    ensembles: list[list[int]],
    table: NDArray[Any],
    truth: NDArray[np.uint32],
    n_jobs: int | None,
) -> list[int]: ...
def class_distances(
    model: Model, table: NDArray[Any], n_jobs: int | None
) -> NDArray[np.float64]: ...
def approximate_neighbors(
    model: Model, table: NDArray[Any], n_jobs: int | None
) -> tuple[NDArray[np.float64], NDArray[np.uintp], NDArray[np.float64]]: ...

@final
class PpcTree:
    def __new__(cls, blocks: list[list[int]], n_features: int) -> Self: ...
    def add(self, values: NDArray[np.uint32], count: int) -> None: ...
    def merge(self, other: PpcTree, numbers: Sequence[Sequence[int]]) -> None: ...
    def copy(self) -> PpcTree: ...
    def n_nodes(self) -> int: ...
    def n_distinct(self) -> list[int]: ...
    def patterns(self) -> list[list[tuple[list[int], int]]]: ...
    def nodes(self) -> list[list[tuple[int, int, int]]]: ...

@final
class Search:
    def __new__(cls, state: bytes) -> Self: ...
    @staticmethod
    def fit(
        table: NDArray[Any],
        names: list[str],
        standardize: bool,
        metric: str,
        algorithm: str,
        k: int,
        n_jobs: int | None,
    ) -> Search: ...
    @staticmethod
    def of_prototypes(
        table: NDArray[Any],
        steps: list[tuple[str, list[float]]],
        algorithm: str,
        k: int,
        n_jobs: int | None,
    ) -> Search: ...
    @staticmethod
    def of(model: Model) -> Search: ...
    @property
    def algorithm(self) -> str: ...
    def nearest(
        self, queries: NDArray[Any] | None, names: list[str], k: int, n_jobs: int | None
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]: ...
    def within(
        self, queries: NDArray[Any] | None, names: list[str], radius: float, n_jobs: int | None
    ) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]: ...
    def count_distances(
        self, queries: NDArray[Any] | None, names: list[str], k: int, n_jobs: int | None
    ) -> NDArray[np.int64]: ...

def knn_model(
    search: Search,
    names: list[str],
    class_of_row: NDArray[np.uint32],
    labels: tuple[str, list[str]],
    k: int,
    vote: str,
) -> Model: ...
def count_distances(model: Model, table: NDArray[Any]) -> list[int]: ...
def with_vote(model: Model, k: int, vote: str) -> Model: ...
def leave_one_out(model: Model, n_jobs: int | None) -> _Vector[np.uint32]: ...
def leave_one_out_proba(model: Model, n_jobs: int | None) -> NDArray[np.float64]: ...
def reduce(
    table: NDArray[Any],
    names: list[str],
    class_of_row: NDArray[np.uint32],
    method: str,
    settings: dict[str, int | float | str],
    n_jobs: int | None,
) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.intp], NDArray[np.intp]]: ...

@final
class Landmarks:
    def __new__(cls, prototypes: NDArray[Any], steps: list[tuple[str, list[float]]]) -> Self: ...
    def distances(self, table: NDArray[Any], n_jobs: int | None) -> NDArray[np.float64]: ...
    def model(
        self,
        discriminant: str,
        offsets: list[float],
        weights: NDArray[np.float64],
        class_of_row: NDArray[np.uint32],
        labels: tuple[str, list[str]],
    ) -> Model: ...

@final
class Intake:
    def __new__(cls, centres: list[float], gains: list[float]) -> Self: ...
    def apply(self, table: NDArray[Any]) -> NDArray[np.float64]: ...
    def train(
        self,
        table: NDArray[Any],
        rank_of_row: NDArray[np.uint32],
        plan: object,
        resumed: tuple[NDArray[np.float32], list[int], list[float]] | None,
        n_jobs: int | None,
    ) -> Training: ...

@final
class Training:
    def outcome(self) -> tuple[NDArray[np.float32], list[int], float, int]: ...
    def model(self, labels: tuple[str, list[str]], ranks: list[int], sizes: list[int]) -> Model: ...
