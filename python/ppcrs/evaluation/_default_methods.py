"""The methods that `ppcrs.compare` evaluates by default, and the cost limits that skip some."""

from typing import NamedTuple

from ppcrs._utils.formatting import format_bytes

# AESA stores a float32 distance for every pair of training rows.
_MAX_AESA_ROWS = 4000
# "Compact in 1%" is omitted if its budget is below this, as the smallest accurate model is often
# that large already.
_MIN_BUDGET_BYTES = 10_000


class MethodSpec(NamedTuple):
    """A method to compare."""

    # The method string, for `parse_method`.
    method: str
    # Why the method is too costly for the data set, or "" if it is to run.
    skip_reason: str = ""


def get_default_methods(n_rows: int, n_queries: int, n_features: int) -> dict[str, MethodSpec]:
    """Return the default methods by name, for folds of `n_rows` training and `n_queries` test rows.

    A method's cost is estimated as distance computations times `n_features`. Each `max_cost` below
    keeps a fold to about ten seconds on two cores.
    """
    shape = f"{n_rows:,} x {n_features:,}"
    # The number of rows that a tree search visits per query grows exponentially with the dimension.
    n_tree_visits = min(n_rows, 30 * 2 ** min(n_features, 30))

    def get_search_skip_reason(n_visits: int, max_cost: float) -> str:
        """Limit a method that visits `n_visits` rows for each test row."""
        cost = n_visits * n_queries * n_features
        return f"it would search most of {shape} rows for each query" if cost > max_cost else ""

    def get_reducer_skip_reason(n_visits: int, max_cost: float) -> str:
        """Limit a method that visits `n_visits` rows for each training row."""
        cost = n_visits * n_rows * n_features
        return (
            f"its time grows with the square of the rows, and there are {shape}"
            if cost > max_cost
            else ""
        )

    matrix_reason = (
        f"it would keep {format_bytes(4 * n_rows**2)} of distances"
        if n_rows > _MAX_AESA_ROWS
        else ""
    )
    metric_tree_reason = get_search_skip_reason(n_tree_visits, 2e10)
    editing_reason = get_reducer_skip_reason(n_tree_visits, 1e12)
    quadratic_reason = get_reducer_skip_reason(n_rows, 1e10)
    specs = {
        "k-NN brute": MethodSpec("knn:algorithm=brute", get_search_skip_reason(n_rows, 2e12)),
        "k-NN k-d tree": MethodSpec(
            "knn:algorithm=kd_tree", get_search_skip_reason(n_tree_visits, 2e11)
        ),
        "k-NN vp-tree": MethodSpec("knn:algorithm=vp_tree", metric_tree_reason),
        "k-NN Fukunaga-Narendra": MethodSpec("knn:algorithm=fukunaga_narendra", metric_tree_reason),
        "k-NN GNAT": MethodSpec("knn:algorithm=gnat", metric_tree_reason),
        "k-NN AESA": MethodSpec("knn:algorithm=aesa", matrix_reason or metric_tree_reason),
        "k-NN LAESA": MethodSpec("knn:algorithm=laesa", get_search_skip_reason(n_rows, 2e10)),
        "Wilson": MethodSpec("wilson", editing_reason),
        "Wilson + Hart": MethodSpec("wilson+hart", get_reducer_skip_reason(n_tree_visits, 1e13)),
        **{
            f"Wilson + {name}": MethodSpec(f"wilson+{name}", editing_reason)
            for name in ("FCNN", "LVQ", "MixtGauss")
        },
        **{
            f"Wilson + {name}": MethodSpec(f"wilson+{name}", quadratic_reason)
            for name in ("MaxNCN", "Reconsistent", "Centroide", "Chen", "RSP3")
        },
        "DROP3": MethodSpec("drop3", quadratic_reason),
        "Wilson + LVQ + FLD": MethodSpec("wilson+lvq+fld", editing_reason),
        "PPC": MethodSpec("ppc"),
        "PPC as published": MethodSpec("ppc:levels=paper,fusion=vote"),
        "Learned prototypes": MethodSpec("learned"),
        "Compact": MethodSpec("compact"),
    }
    # The budget is 1% of the size of the training rows in float64.
    if (max_bytes := 8 * n_rows * n_features // 100) >= _MIN_BUDGET_BYTES:
        specs["Compact in 1%"] = MethodSpec(f"compact:max_bytes={max_bytes}")
    return specs
