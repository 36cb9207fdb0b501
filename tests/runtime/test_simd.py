"""Every SIMD level that this processor supports gives the same results."""

import pytest

import ppcrs
from ppcrs._native import get_simd_levels
from tests.helpers import CLASSIFIERS, run_python

ORACLE_TEST_PATHS = [
    "tests/classifiers/test_ppc_oracle.py",
    "tests/search/test_search_oracle.py",
    "tests/reducers/test_simd_kernels.py",
    "tests/classifiers/test_learned_oracle.py",
    "tests/model/test_single_row.py",
]
# The main pytest run already covers `ppcrs.SIMD_LEVEL`.
INACTIVE_LEVELS = [level for level in get_simd_levels() if level != ppcrs.SIMD_LEVEL]


@pytest.mark.slow
@pytest.mark.parametrize("level", INACTIVE_LEVELS)
def test_oracle_tests_pass_at_inactive_simd_level(level):
    """The nested pytest run includes the slow cases, and uses a single process."""
    code = """
        import sys, ppcrs, pytest
        assert ppcrs.SIMD_LEVEL == sys.argv[1]
        sys.exit(pytest.main(["-qx", "-p", "no:cacheprovider", "-p", "no:xdist", *sys.argv[2:]]))
    """
    # An inherited PYTEST_ADDOPTS could hold `-m` or an option of xdist.
    output = run_python(code, level, *ORACLE_TEST_PATHS, PPCRS_SIMD=level, PYTEST_ADDOPTS="")
    assert " passed" in output
    assert " deselected" not in output


@pytest.mark.slow
def test_every_simd_level_gives_identical_model_file_and_probabilities(tmp_path):
    # Gradient training can differ between levels, so this process trains those models once.
    X, y = ppcrs.datasets.load("breast_cancer")
    for name in (name for name in CLASSIFIERS if name.startswith("learned")):
        CLASSIFIERS[name]().fit(X[:400], y[:400]).save(tmp_path / name)
    code = """
        import hashlib, pathlib, sys, ppcrs
        from tests.helpers import CLASSIFIERS
        X, y = ppcrs.datasets.load("breast_cancer")
        for name, make_classifier in CLASSIFIERS.items():
            if (path := pathlib.Path(sys.argv[1], name)).exists():
                model = ppcrs.load(path)
            else:
                model = make_classifier().fit(X[:400], y[:400]).model_
            print(hashlib.sha256(model.to_bytes() + model.predict_proba(X).tobytes()).hexdigest())
    """
    assert len({run_python(code, tmp_path, PPCRS_SIMD=level) for level in get_simd_levels()}) == 1


def test_every_simd_level_gives_identical_probabilities_for_ipro_files():
    code = """
        import hashlib, json, numpy as np, ppcrs
        from tests.crafted_prototypes import draw_model
        from tests.format_1 import DIRECTORY
        cases = [draw_model(seed) for seed in range(20)]
        for path in sorted(DIRECTORY.glob("ipro-*.ppcrs")):
            record = json.loads(path.with_suffix(".json").read_text())
            cases.append((path.read_bytes(), np.array(record["queries"])))
        for model_bytes, queries in cases:
            predict_proba = ppcrs.Model.from_bytes(model_bytes).predict_proba
            probabilities = np.r_[predict_proba(queries), predict_proba(queries[:1])]
            print(hashlib.sha256(probabilities).hexdigest())
    """
    assert len({run_python(code, PPCRS_SIMD=level) for level in get_simd_levels()}) == 1


def test_unknown_simd_level_error_lists_available_levels():
    with pytest.raises(AssertionError, match=r'PPCRS_SIMD is "mmx", but this .* supports scalar'):
        run_python("import ppcrs", PPCRS_SIMD="mmx")
