"""MaxNCN and Reconsistent, against a naive Rust implementation and on well-separated classes."""

import subprocess
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benches.measure import measure_long_call, print_header, print_row, time_call
from benches.workloads import load_unsplit_datasets, load_workloads
from ppcrs.condensing import MaxNCN, Reconsistent
from ppcrs.editing import Wilson

REFERENCE_COMMAND = (
    "cargo run --quiet --locked --release --package ppcrs-reduce --example literal_ncn"
)


class ReferenceResult(NamedTuple):
    """The elapsed time of one method of the reference implementation, and the rows it selects."""

    seconds: float
    sample_indices: list[int]


def run_reference(X: NDArray[Any], y: NDArray[Any]) -> list[ReferenceResult]:
    """Run rust/reduce/examples/literal_ncn.rs. Return the results of MaxNCN and Reconsistent."""
    labeled_rows = np.c_[np.unique(y, return_inverse=True)[1], X].tolist()
    stdin = "\n".join(" ".join(map(repr, row)) for row in labeled_rows)
    project_root = Path(__file__).parent.parent
    stdout = subprocess.check_output(
        REFERENCE_COMMAND.split(), input=stdin, text=True, cwd=project_root
    )
    records = map(str.split, stdout.splitlines())
    return [ReferenceResult(float(fields[0]), list(map(int, fields[1:]))) for fields in records]


def main() -> None:
    columns = "Data", "Method", "Literal, s", "ppcrs, s", "Speed-up", "On one thread"
    print_header("NCN selection after Wilson's rule", *columns)
    for workload in load_workloads(["phoneme", "satimage", "texture"]):
        X, y = Wilson().fit_resample(workload.X, workload.y)
        for reducer_class, reference in zip(
            (MaxNCN, Reconsistent), run_reference(X, y), strict=True
        ):
            if reducer_class().fit(X, y).sample_indices_.tolist() != reference.sample_indices:
                raise AssertionError(
                    f"{reducer_class.__name__}.sample_indices_ differs from the reference "
                    f"implementation's on {workload.name}"
                )
            parallel_seconds, serial_seconds = (
                time_call(partial(reducer_class(n_jobs=n_jobs).fit_resample, X, y))
                for n_jobs in (None, 1)
            )
            print_row(
                workload.name,
                reducer_class.__name__,
                reference.seconds,
                parallel_seconds,
                reference.seconds / parallel_seconds,
                reference.seconds / serial_seconds,
            )

    print_header(
        "Well separated classes, unedited", "Data", "Method", "Seconds", "Added MB", "Rows kept"
    )
    for name, X, y in load_unsplit_datasets(["shuttle", "skin"]):
        for reducer in (MaxNCN(), Reconsistent()):
            seconds, megabytes = measure_long_call(partial(reducer.fit_resample, X, y))
            n_selected = len(reducer.sample_indices_)
            print_row(name, type(reducer).__name__, seconds, megabytes, n_selected)
