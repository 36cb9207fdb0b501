"""Speed of the reducers, against the equivalent samplers of imbalanced-learn."""

from functools import partial

import numpy as np
from imblearn import under_sampling

from benches.measure import print_header, print_row, time_call
from benches.workloads import load_workloads
from ppcrs import condensing, editing


def main() -> None:
    sampler_params = {"sampling_strategy": "all", "n_jobs": -1}
    editor_pairs = [
        (
            editing.Wilson(),
            under_sampling.EditedNearestNeighbours(kind_sel="mode", **sampler_params),
        ),
        (
            editing.AllKNN(),
            under_sampling.AllKNN(kind_sel="mode", allow_minority=True, **sampler_params),
        ),
        (editing.TomekLinks(), under_sampling.TomekLinks(**sampler_params)),
    ]
    condenser_pairs = [
        (condensing.Hart(), under_sampling.CondensedNearestNeighbour(random_state=0))
    ]
    print_header(
        "Beside imbalanced-learn", "Data", "Method", "ppcrs, ms", "imbalanced-learn, ms", "Speed-up"
    )
    for workload in load_workloads(["letter", "magic", "phoneme"]):
        # imbalanced-learn's majority vote fails on string labels.
        class_ids = np.unique(workload.y, return_inverse=True)[1]
        for reducer, baseline in condenser_pairs if workload.name == "phoneme" else editor_pairs:
            ppcrs_seconds = time_call(partial(reducer.fit_resample, workload.X, class_ids))
            baseline_seconds = time_call(partial(baseline.fit_resample, workload.X, class_ids))
            print_row(
                workload.name,
                type(reducer).__name__,
                1e3 * ppcrs_seconds,
                1e3 * baseline_seconds,
                baseline_seconds / ppcrs_seconds,
            )
