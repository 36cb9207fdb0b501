"""Cross-validated accuracy and reduction of each reducer on the thesis's eleven data sets."""

from benches.measure import print_header, print_row
from ppcrs import condensing, editing
from ppcrs.evaluation._cross_validation import CrossValidator
from ppcrs.evaluation.reproductions._thesis_protocol import (
    DATASET_NAMES,
    average_over_datasets,
    evaluate_methods,
    make_validator,
)
from ppcrs.evaluation.reproductions.thesis import apply_published_settings


def benchmark_reducer_chain(
    validators: dict[str, CrossValidator], name: str, chain: str, *discriminants: str
) -> None:
    """Print the row `name` for the method string `chain`, averaged over the data sets.

    The row has the reduction, the 1-NN accuracy and the accuracy of each of `discriminants`.
    """
    methods = {"1-NN": chain} | {
        discriminant: f"{chain}+{discriminant}" for discriminant in discriminants
    }
    published_methods = {key: apply_published_settings(method) for key, method in methods.items()}
    means = average_over_datasets(evaluate_methods(validators, published_methods))
    print_row(name, *(f"{value:.1f}" for value in (means["reduction"].iloc[0], *means["accuracy"])))


def main() -> None:
    try:
        validators = {name: make_validator(name) for name in DATASET_NAMES}
    except FileNotFoundError as error:
        print(f"Skipped: {error}")
        return
    print_header("Editing, in percent", "Method", "Reduction", "1-NN")
    benchmark_reducer_chain(validators, "None", "prototypes:reducers=[]")
    for name in editing.__all__:
        benchmark_reducer_chain(validators, name, name)
    print_header(
        "Condensing after Wilson, in percent", "Method", "Reduction", "1-NN", "FLD", "NLC", "NQC"
    )
    for name in [*sorted(condensing.__all__), "MixtGauss:warmup_iter=30"]:
        # DROP3 applies Wilson editing itself.
        chain = name if name == "DROP3" else f"wilson+{name}"
        benchmark_reducer_chain(validators, name, chain, "fld", "nlc", "nqc")
