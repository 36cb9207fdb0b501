"""Ctrl-C interrupts each long operation, and leaves estimators and output files unchanged."""

import io
import os
import signal
import threading
import traceback
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ppcrs
from ppcrs import baselines, condensing, editing, trees
from ppcrs.classifiers.dissimilarity import _discriminants
from ppcrs.search import ALGORITHMS
from tests.helpers import CLASSIFIERS, make_blobs, make_noise, mark_slow_except, write_digit_csv
from tests.isolated import run_cli_to_stream, run_in_subprocess
from tests.reducers.registry import REDUCERS


@contextmanager
def simulate_ctrl_c(is_ready=None):
    """Send a signal every 30 ms, and raise KeyboardInterrupt when the handler has run six times.

    Code that does not check for signals runs the handler only once, after it returns, so it is not
    interrupted. The timer counts CPU time, so that the code gets equally far on a loaded machine.
    With `is_ready`, it counts wall time, and signals are ignored while `is_ready()` is false.
    """
    timer = signal.ITIMER_REAL if is_ready else signal.ITIMER_PROF
    signal_counter = count(1)

    def handle_signal(_, frame):
        if (not is_ready or is_ready()) and next(signal_counter) == 6:
            # pytest shows this stack if the test fails.
            traceback.print_stack(frame, limit=8)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM if is_ready else signal.SIGPROF, handle_signal)
    signal.setitimer(timer, 0.03, 0.03)
    try:
        yield
    finally:
        signal.setitimer(timer, 0)


def assert_interruptible(func, *arguments):
    with pytest.raises(KeyboardInterrupt), simulate_ctrl_c():
        func(*arguments)


def make_huge_view(X):
    """Return a view that repeats the first row of `X` 50 million times, and uses no memory."""
    return np.broadcast_to(X[0], (50_000_000, X.shape[1]))


# Factories of classifiers whose `fit` takes long on `make_noise` data.
EXPENSIVE_CLASSIFIERS = {
    "ppc": lambda: ppcrs.PPCClassifier(3000, levels=None),
    "ppc-cv": lambda: ppcrs.PPCClassifierCV(levels=None),
    "synthetic": ppcrs.SyntheticNeighborsClassifier,
    "knn": lambda: ppcrs.KNeighborsClassifier(algorithm="laesa"),
    "ncn": lambda: ppcrs.NCNClassifier(algorithm="laesa"),
    "prototypes": lambda: ppcrs.PrototypeClassifier(standardize=False),
    "learned": lambda: ppcrs.LearnedPrototypeClassifier(20_000),
    "learned-without-teacher": lambda: ppcrs.LearnedPrototypeClassifier(
        20_000, n_components=100, standardize=False
    ),
    "compact": ppcrs.CompactClassifier,
    **{
        discriminant: partial(
            ppcrs.DissimilarityClassifier,
            [condensing.LVQ(2000, n_steps=0)],
            discriminant=discriminant,
            standardize=False,
        )
        for discriminant in ("fld", "nlc", "nqc")
    },
    "voting": lambda: baselines.VotingCondensedClassifier(standardize=False),
    "projections": baselines.FeatureProjectionClassifier,
}


@pytest.mark.parametrize("name", mark_slow_except(EXPENSIVE_CLASSIFIERS, "ppc", "learned"))
@run_in_subprocess
def test_ctrl_c_interrupts_fit_and_leaves_classifier_unfitted(name):
    classifier = EXPENSIVE_CLASSIFIERS[name]()
    n_features = 1000 if name in ("knn", "ncn") else 200
    assert_interruptible(classifier.fit, *make_noise(n_features=n_features))
    assert not hasattr(classifier, "n_features_in_")


@run_in_subprocess
def test_ctrl_c_interrupts_compact_search_without_waiting_for_worker_threads():
    def interrupt_and_block(*_):
        if first_call_lock.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        test_finished.wait(60)
        scorer_finished.set()
        return 0.0

    first_call_lock = threading.Lock()
    test_finished, scorer_finished = threading.Event(), threading.Event()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        ppcrs.CompactClassifier(scoring=interrupt_and_block).fit(*make_blobs())
    assert not scorer_finished.is_set()
    test_finished.set()


@pytest.mark.parametrize("name", mark_slow_except(CLASSIFIERS, "learned"))
@run_in_subprocess
def test_ctrl_c_interrupts_prediction_and_leaves_classifier_usable(name):
    X, y = make_blobs(n_features=40, n_classes=2)
    classifier = CLASSIFIERS[name]().fit(X, y)
    expected = classifier.predict(X)
    assert_interruptible(classifier.predict, make_huge_view(X))
    model = ppcrs.Model.from_bytes(classifier.model_.to_bytes())
    assert_interruptible(model.predict_proba, make_huge_view(X))
    assert_array_equal(classifier.predict(X), expected)


@pytest.mark.parametrize(
    "reducer_class", mark_slow_except(REDUCERS, editing.Wilson), ids=lambda cls: cls.__name__
)
@run_in_subprocess
def test_ctrl_c_interrupts_reducer(reducer_class):
    reducer = reducer_class(20_000) if reducer_class is condensing.MixtGauss else reducer_class()
    is_cubic = reducer_class in (editing.GabrielEditing, editing.RNGEditing)
    assert_interruptible(reducer.fit_resample, *make_noise(7000 if is_cubic else 70_000))
    assert not hasattr(reducer, "n_features_in_")


@pytest.mark.parametrize("algorithm", mark_slow_except(ALGORITHMS, "kd_tree"))
@run_in_subprocess
def test_ctrl_c_interrupts_index_construction(algorithm):
    shape = {"aesa": (10_000, 200), "laesa": (70_000, 1000)}.get(algorithm, (3_000_000, 20))
    X = make_huge_view(make_noise(1, 40)[0]) if algorithm == "brute" else make_noise(*shape)[0]
    assert_interruptible(ppcrs.NearestNeighbors(algorithm=algorithm, n_jobs=1).fit, X)


@pytest.mark.parametrize("p", mark_slow_except([1, 2], 2))
@pytest.mark.parametrize("algorithm", mark_slow_except(ALGORITHMS, "brute"))
@run_in_subprocess
def test_ctrl_c_interrupts_neighbor_search(algorithm, p):
    X, _ = make_noise(1000)
    index = ppcrs.NearestNeighbors(1, algorithm=algorithm, p=p).fit(X[1:])
    assert_interruptible(index.kneighbors, make_huge_view(X))
    assert_interruptible(index.radius_neighbors, make_huge_view(X)[:2_000_000], 50)


@pytest.mark.parametrize("name", mark_slow_except(["ppc", "learned"], "ppc"))
@run_in_subprocess
def test_ctrl_c_interrupts_partial_fit_and_leaves_model_unchanged(name):
    X, y = make_noise(300, 400)
    classifier = CLASSIFIERS[name]().partial_fit(X, y)
    expected = classifier.model_.to_bytes()
    assert_interruptible(
        classifier.partial_fit, make_huge_view(X)[:4_000_000], np.zeros(4_000_000, "u1")
    )
    assert classifier.model_.to_bytes() == expected


def make_large_model_bytes():
    classifier = ppcrs.KNeighborsClassifier(algorithm="gnat").fit(*make_noise(150_000, 400))
    return classifier.model_.to_bytes()


# Each factory returns a function and its arguments.
LONG_OPERATIONS = {
    "compare": lambda: (ppcrs.compare, *make_noise()),
    "tree": lambda: (trees.PCTree, make_noise(50_000)[0]),
    "partition": lambda: (trees.find_partition, make_noise(1000, 8000)[0], 2),
    "orderings": lambda: (
        getattr,
        ppcrs.PPCClassifier(8000, levels=None).fit(make_noise(10, 1000)[0], np.arange(10)),
        "orderings_",
    ),
    "editing iterations": lambda: (editing.Depuration(max_iter=10**12).fit, *make_noise(300, 4)),
    "generations": lambda: (editing.GeneticEditing(n_generations=10**9).fit, *make_noise(300, 4)),
    "least squares": lambda: (_discriminants._solve_min_norm, np.eye(4002, order="F"), 4000),
    "whitening": lambda: (_discriminants.Shrinkage(0, 0).compute_whitener, np.eye(5000)),
    "loading": lambda: (
        lambda data: ppcrs.Model.from_bytes(data).predict(make_noise(1, 400)[0]),
        make_large_model_bytes(),
    ),
}


@pytest.mark.parametrize("name", mark_slow_except(LONG_OPERATIONS, "compare"))
@run_in_subprocess
def test_ctrl_c_interrupts_long_operation(name):
    assert_interruptible(*LONG_OPERATIONS[name]())


@run_in_subprocess
def test_ctrl_c_interrupts_read_table(tmp_path):
    write_digit_csv(tmp_path / "t.csv", *make_noise(20_000))

    def read_table_forever():
        while True:
            ppcrs.datasets.read_table(tmp_path / "t.csv")

    assert_interruptible(read_table_forever)


def has_open_temp_file():
    """Return whether this process has an unnamed or hidden file open in the working directory."""
    open_paths = (link.resolve() for link in Path("/proc/self/fd").iterdir())
    return any(path.parent == Path.cwd() and path.name[0] in "#." for path in open_paths)


COMMAND_LINES = [
    "fit t.csv -o old",
    "fit t.csv --method ppc --n-estimators 3000 --passes -o old",
    "predict model t.csv --label -1 -o old",
    "reduce t.csv -o old",
    "compare t.csv --report old",
]


@pytest.mark.parametrize("command_line", mark_slow_except(COMMAND_LINES, "fit t.csv -o old"))
@run_in_subprocess
def test_interrupted_command_keeps_old_output_and_leaves_no_temp_file(command_line, tmp_path):
    os.chdir(tmp_path)
    X, y = make_noise()
    write_digit_csv("t.csv", X, y)
    ppcrs.KNeighborsClassifier(p=1, algorithm="brute").fit(X, y).save("model")
    Path("old").write_text("old")
    output = io.StringIO()
    # The interrupt comes after the command has printed its data summary or opened its output file.
    with simulate_ctrl_c(lambda: output.getvalue() or has_open_temp_file()):
        assert run_cli_to_stream(command_line, output) == 130, output.getvalue()
    assert sorted(map(str, Path().iterdir())) == ["model", "old", "t.csv"]
    assert Path("old").read_text() == "old"
