"""Smoke test of an installed package on any platform: fit, save, predict and compare.

Run it as a script. It does not need pytest.
"""

import subprocess
import sysconfig
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ppcrs


def run_cli(*arguments):
    """Run the installed `ppcrs` executable, and return the lines of its standard output."""
    executable = Path(sysconfig.get_path("scripts"), "ppcrs")
    result = subprocess.run([executable, *arguments], stdout=subprocess.PIPE, check=True)
    return result.stdout.decode().splitlines()


def main():
    site_packages = sysconfig.get_path("platlib")
    assert Path(ppcrs.__file__).is_relative_to(site_packages), (
        f"ppcrs was imported from {ppcrs.__file__}, which is not in {site_packages}"
    )
    X, y = ppcrs.datasets.load("iris", as_frame=True)
    y = np.array(["setosa", "bunt, grün", "virginica"])[y]

    classifier = ppcrs.CompactClassifier(max_bytes=512, cv=2, random_state=0).fit(X, y)
    classifier.save("blüten.ppcrs")
    model = ppcrs.load("blüten.ppcrs")
    assert model.nbytes == Path("blüten.ppcrs").stat().st_size <= 512
    assert (model.predict(X) == classifier.predict(X)).all()
    assert (model.predict(X) == y).mean() > 0.9

    X.assign(label=y).to_csv("blüten.csv", index=False)
    run_cli("fit", "blüten.csv", "--max-bytes", "1k", "--no-holdout", "-o", "blüten.ppcrs")
    _, *labels = run_cli("predict", "blüten.ppcrs", "blüten.csv")
    expected = ppcrs.load("blüten.ppcrs", mmap=True).predict(X)
    assert [label.strip('"') for label in labels] == expected.tolist()
    assert (expected == y).mean() > 0.9

    run_cli("compare", "blüten.csv", "--method", "wilson+hart", "--report", "report.html")
    assert "bunt, grün" in Path("report.html").read_text(encoding="utf-8")


if __name__ == "__main__":
    with TemporaryDirectory() as directory, chdir(directory):
        main()
