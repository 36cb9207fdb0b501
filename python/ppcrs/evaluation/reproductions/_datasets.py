"""Loads the data sets of a reproduction, and skips those that are unavailable."""

from collections.abc import Callable, Iterable

from ppcrs._utils.formatting import wrap_paragraph


def load_available_datasets[Dataset](
    names: Iterable[str], load_dataset: Callable[[str], Dataset]
) -> tuple[dict[str, Dataset], list[str]]:
    """Return the result of `load_dataset` for each of `names`, and a note for each that fails."""
    datasets, notes = {}, []
    for name in names:
        try:
            datasets[name] = load_dataset(name)
        except (FileNotFoundError, ValueError) as error:
            notes.append(wrap_paragraph(f"Left out {name}: {error}", "  "))
    return datasets, notes
