"""Plots the output of each reducer on one synthetic data set, for docs/reducers.md.

Usage: `python examples/draw_reducers.py [OUTPUT_DIRECTORY]`. It needs matplotlib.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import make_moons

import ppcrs
from ppcrs import condensing, editing

CLASS_COLORS = np.array(["#0072b2", "#d55e00", "#009e73"])
REGION_COLORMAP = ListedColormap(["#dcebf5", "#fae6d7", "#d9f1ea"])
# The left, right, bottom and top limits of each panel.
EXTENT = -1.6, 2.6, -1.1, 2.3
# The points at which the decision regions are evaluated, of shape (240, 300, 2).
GRID = np.dstack(np.meshgrid(np.linspace(*EXTENT[:2], 300), np.linspace(*EXTENT[2:], 240)))


def make_dataset(n_rows: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Sample two slightly overlapping moons, and a Gaussian class with a tenth of the rows."""
    X, y = make_moons(n_rows * 9 // 10, noise=0.2, random_state=seed)
    blob = np.random.default_rng(seed).normal([1.6, 1.5], 0.25, (n_rows // 10, 2))
    return np.vstack([X, blob]), np.r_[y, np.full(len(blob), 2)]


def make_noisy_dataset() -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a shuffled training set in which one row in twelve is mislabeled."""
    (X, y), rng = make_dataset(480, 0), np.random.default_rng(1)
    noisy_indices = rng.choice(len(y), len(y) // 12, replace=False)
    y[noisy_indices] = (y[noisy_indices] + rng.integers(1, 3, len(noisy_indices))) % 3
    order = rng.permutation(len(y))
    return X[order], y[order]


def plot_panel(
    axes: Axes, title: str, X_input: NDArray[Any], X: NDArray[Any], y: NDArray[Any]
) -> None:
    """Plot the reduced set `X` and `y` with its 1-NN decision regions, over `X_input` in gray."""
    classifier = ppcrs.KNeighborsClassifier(1).fit(X, y)
    regions = classifier.predict(GRID.reshape(-1, 2)).reshape(GRID.shape[:2])
    axes.imshow(
        regions,
        REGION_COLORMAP,
        vmin=0,
        vmax=2,
        origin="lower",
        extent=EXTENT,
        interpolation="none",
    )
    axes.scatter(X_input[:, 0], X_input[:, 1], 3, "#a0a0a0", linewidths=0)
    axes.scatter(X[:, 0], X[:, 1], 9 if len(X) > 100 else 26, CLASS_COLORS[y], linewidths=0)
    accuracy = classifier.score(*make_dataset(20_000, 2))
    axes.set_title(f"{title}\n{len(X)} rows, {accuracy:.1%}", fontsize=10)
    axes.set_axis_off()


def save_figure(
    path: Path, input_title: str, X: NDArray[Any], y: NDArray[Any], reducers: list[Any]
) -> None:
    """Save a 4 x 4 grid: the input `X` and `y`, then the output of each of the 15 `reducers`."""
    figure = Figure((11, 11), layout="constrained")
    input_axes, *reducer_axes = figure.subplots(4, 4).ravel()
    plot_panel(input_axes, input_title, X, X, y)
    for axes, reducer in zip(reducer_axes, reducers, strict=True):
        title = repr(reducer).replace("()", "")
        if "random_state" in reducer.get_params():
            reducer.set_params(random_state=0)
        plot_panel(axes, title, X, *reducer.fit_resample(X, y))
    figure.savefig(path, dpi=80, metadata={"Software": None})


def main(output_directory: Path) -> None:
    X, y = make_noisy_dataset()
    editors = [
        editing.Wilson(),
        editing.RepeatedWilson(),
        editing.AllKNN(),
        editing.HattoriTakahashi(),
        editing.GeneralizedEditing(),
        editing.Depuration(),
        editing.Holdout(),
        editing.Multiedit(),
        editing.GabrielEditing(),
        editing.RNGEditing(),
        editing.GabrielEditing(condense=True),
        editing.ACC(),
        editing.GeneticEditing(),
        editing.TomekLinks(),
        editing.HamamotoBootstrap(),
    ]
    condensers = [
        condensing.Hart(),
        condensing.FCNN(),
        condensing.DROP3(),
        condensing.MaxNCN(),
        condensing.IterativeMaxNCN(),
        condensing.IterativeKNeighbors(),
        condensing.Consistent(),
        condensing.Reconsistent(),
        condensing.Centroide(),
        condensing.WeightedCentroide(iterate=True),
        condensing.Chen(),
        condensing.RSP3(),
        condensing.MixtGauss(),
        condensing.MixtGauss(warmup_iter=30),
        condensing.LVQ(),
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    save_figure(output_directory / "editing.png", "The input", X, y, editors)
    X_edited, y_edited = editing.Wilson().fit_resample(X, y)
    save_figure(
        output_directory / "condensing.png",
        "The input, after Wilson",
        X_edited,
        y_edited,
        condensers,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path("docs/pictures"))
