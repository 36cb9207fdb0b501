"""`python -m benches [NAME ...]` runs the named benchmarks, or all, and prints Markdown tables."""

import os
import sys
from compileall import compile_dir
from importlib import import_module
from pathlib import Path

# Each benchmark is a module of this package that has a `main` function.
MODULE_BY_BENCHMARK = {
    "everything": "matrix",
    "ppc-accuracy": "ppc_accuracy",
    "ppc-small": "ppc_small",
    "ppc-scale": "ppc_scale",
    "search": "search",
    "search-tasks": "search_tasks",
    "structures": "structures",
    "thesis": "thesis",
    "reducers": "reducers",
    "ncn": "ncn",
    "reducers-scale": "reducers_scale",
    "prototypes": "prototypes",
    "accuracy-bytes": "accuracy_bytes",
    "accuracy-bytes-numeric": "accuracy_bytes.numeric",
    "compact-budget": "compact_budget",
    "compact-default": "compact_default",
    "compact-files": "compact_files",
    "compact-speed": "compact_speed",
    "streaming": "streaming",
    "cluster": "cluster",
}


def configure_baseline_blas() -> None:
    """Select the fastest BLAS kernels for the baselines, or AVX2 kernels if `PPCRS_SIMD` is "avx2".

    Call this before numpy is imported, because OpenBLAS reads its environment variables on load.
    """
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ.pop("OPENBLAS_CORETYPE", None)
    cpuinfo_path = Path("/proc/cpuinfo")
    if os.environ.get("PPCRS_SIMD") == "avx2":
        os.environ |= {
            "OPENBLAS_CORETYPE": "Haswell",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            "FAISS_OPT_LEVEL": "avx2",
            "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        }
    elif cpuinfo_path.exists() and "avx512f" in cpuinfo_path.read_text():
        # The OpenBLAS bundled with faiss does not detect recent CPUs, and selects a slow kernel.
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"


def main() -> None:
    names = sys.argv[1:] or list(MODULE_BY_BENCHMARK)
    if unknown_names := [name for name in names if name not in MODULE_BY_BENCHMARK]:
        valid_names = ", ".join(MODULE_BY_BENCHMARK)
        sys.exit(f"unknown benchmark {unknown_names[0]!r}; expected one of {valid_names}")
    configure_baseline_blas()
    # Compile to bytecode, as pip does on installation, so that timed subprocesses do not have to.
    compile_dir(Path(__file__).parents[1] / "python", quiet=1)
    modules = [import_module(f"benches.{MODULE_BY_BENCHMARK[name]}") for name in names]
    import_module("benches.measure").print_environment()
    for module in modules:
        module.main()


if __name__ == "__main__":
    main()
