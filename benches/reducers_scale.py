"""Time, memory and accuracy of the reducers on 1,000,000 rows."""

from functools import partial

import ppcrs
from benches.measure import measure_long_call, print_header, print_row
from benches.workloads import make_clustered_workload
from ppcrs.condensing import FCNN, LVQ, Hart, MixtGauss
from ppcrs.editing import Wilson


def main() -> None:
    workload_name, X, y, queries, query_labels = make_clustered_workload(1_000_000, n_features=16)
    print_header(workload_name, "Method", "Seconds", "Added MB", "Prototypes", "1-NN accuracy, %")
    index = ppcrs.NearestNeighbors(n_neighbors=3)
    seconds, megabytes = measure_long_call(lambda: index.fit(X).kneighbors())
    unreduced_knn = ppcrs.KNeighborsClassifier(1).fit(X, y)
    accuracy = 100 * unreduced_knn.score(queries, query_labels)
    print_row("Exact query of the set against itself", seconds, megabytes, len(X), accuracy)
    for reducers in ([Wilson()], [Wilson(), Hart()], [FCNN()], [MixtGauss(1000)], [LVQ(1000)]):
        classifier = ppcrs.PrototypeClassifier(reducers, standardize=False, random_state=0)
        seconds, megabytes = measure_long_call(partial(classifier.fit, X, y))
        method_name = ", then ".join(type(reducer).__name__ for reducer in reducers)
        accuracy = 100 * classifier.score(queries, query_labels)
        print_row(method_name, seconds, megabytes, len(classifier.prototypes_), accuracy)
