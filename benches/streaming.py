"""Time and memory of the `ppcrs predict` process, on a large CSV file and on a small one."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benches.measure import print_header, print_row, run_python

# The large file repeats `N_DISTINCT_ROWS` rows until it has `N_ROWS`.
N_ROWS = 10_000_000
N_DISTINCT_ROWS = 100_000
# Prints the seconds that `read_csv` takes, excluding the import of pandas.
READ_CSV_SCRIPT = """
import sys, time, pandas
start_time = time.perf_counter()
pandas.read_csv(sys.argv[1])
print(time.perf_counter() - start_time)
"""


def make_frames() -> dict[str, pd.DataFrame]:
    """Return labeled frames with different column types, keyed by a description of the columns."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=N_DISTINCT_ROWS)
    X = pd.DataFrame(
        rng.normal(size=(10, 16))[y] + rng.normal(size=(N_DISTINCT_ROWS, 16))
    ).add_prefix("x")
    text_columns = {
        name: rng.choice(["red", "light blue", "a, b", ""], N_DISTINCT_ROWS)
        for name in ("x0", "x1")
    }
    timestamps = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        rng.integers(10**8, size=N_DISTINCT_ROWS), "s"
    )
    return {
        "16 integers": (10 * X + 50).astype(int).assign(label=y),
        "16 decimals": X.round(4).assign(label=y),
        "4 decimals": X.iloc[:, :4].round(4).assign(label=y),
        "15 integers, 1 timestamp": (10 * X + 50).astype(int).assign(x0=timestamps, label=y),
        "15 decimals, 1 timestamp": X.round(4).assign(x0=timestamps, label=y),
        "14 decimals, 2 of quoted text": X.round(4).assign(
            **text_columns, label=np.char.add("c", y.astype(str))
        ),
    }


def main() -> None:
    print_header(
        f"Predicting {N_ROWS:,} rows",
        "Columns",
        "File, MB",
        "ppcrs, s",
        "Peak, MB",
        "With --proba, s",
        "read_csv, s",
        "Share",
    )
    with TemporaryDirectory() as directory:
        small_csv, large_csv, model_path, output_path = (
            Path(directory, name) for name in ("small.csv", "large.csv", "model", "output.csv")
        )
        for description, frame in make_frames().items():
            frame[:10_000].to_csv(small_csv, index=False)
            fit_options = "--max-bytes", "4k", "--no-holdout", "-o", model_path
            run_python("-m", "ppcrs", "fit", small_csv, *fit_options)
            header, rows = frame.to_csv(index=False).encode().split(b"\n", 1)
            with large_csv.open("wb") as file:
                file.writelines([header, b"\n", *[rows] * (N_ROWS // N_DISTINCT_ROWS)])
            predict_arguments = "-m", "ppcrs", "predict", model_path, large_csv, "-o", output_path
            read_csv_seconds = min(
                float(run_python("-c", READ_CSV_SCRIPT, large_csv).stdout) for _ in range(3)
            )
            fastest_run = min(run_python(*predict_arguments) for _ in range(3))
            proba_seconds = run_python(*predict_arguments, "--proba").seconds
            print_row(
                description,
                large_csv.stat().st_size // 10**6,
                fastest_run.seconds,
                fastest_run.peak_megabytes,
                proba_seconds,
                read_csv_seconds,
                fastest_run.seconds / read_csv_seconds,
            )

        # The startup time is measured with the frame and the model of the last iteration.
        frame[:10].to_csv(small_csv, index=False)
        print_header("Predicting ten rows", "ppcrs, s", "import sklearn.neighbors, s", "Share")
        commands = (
            ("-m", "ppcrs", "predict", model_path, small_csv),
            ("-c", "import sklearn.neighbors"),
        )
        predict_seconds, import_seconds = (
            min(run_python(*command).seconds for _ in range(9)) for command in commands
        )
        print_row(predict_seconds, import_seconds, predict_seconds / import_seconds)
