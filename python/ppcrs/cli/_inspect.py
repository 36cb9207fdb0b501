"""The `ppcrs inspect` command."""

import ppcrs
from ppcrs._utils.formatting import format_names
from ppcrs.cli._arguments import JsonOption, ModelArgument
from ppcrs.cli._output import format_json, print_stdout

_MAX_LISTED_NAMES = 30


def _list_used_columns(model: ppcrs.Model) -> list[str] | list[int]:
    """Return the names of the columns that can affect a prediction, or their training indices."""
    core = model._core
    indices = core.used_columns or list(range(model.n_features_in_))
    if names := core.feature_names:
        return [names[index] for index in indices]
    table_indices = core.selected_indices or range(model.n_features_in_)
    return [table_indices[index] for index in indices]


def inspect(model_path: ModelArgument, json: JsonOption = False) -> None:
    """Validate a model file, and describe its method, features and classes.

    \b
    Example:
      ppcrs inspect digits.ppcrs
    """
    model = ppcrs.load(model_path)
    feature_names, classes = model._core.feature_names, model.classes_.tolist()
    categories_by_column = {
        feature_names[index] if feature_names else index: categories
        for index, categories in (model.categories_ or {}).items()
    }
    column_types = {}
    if columns := model._core.columns:
        for index in columns.encoded_indices:
            if (kind := columns.make_parser(index).kind) in ("amount", "date", "duration"):
                column_types[feature_names[index] if feature_names else index] = kind
    used_columns = _list_used_columns(model)
    accepts_missing = model.categories_ is not None
    if json:
        summary = {
            "model": str(model_path),
            "bytes": model.nbytes,
            **model.describe(),
            "features": model.n_features_in_,
            "feature_names": feature_names,
            "columns_in_use": used_columns,
            "categories": categories_by_column,
            "column_types": column_types,
            "takes_missing_cells": accepts_missing,
            "classes": classes,
        }
        print(format_json(summary))
        return
    names_text = format_names(feature_names, _MAX_LISTED_NAMES) or "unnamed"
    properties = {
        "file": f"{model_path}, {model.nbytes:,} bytes",
        **model.describe(),
        "features": f"{model.n_features_in_} ({names_text})",
        "columns in use": f"{len(used_columns)} of {model._core.table_width} "
        f"({format_names(used_columns, _MAX_LISTED_NAMES)})",
        **{
            f"column {name!r}": format_names(categories) or "left out"
            for name, categories in categories_by_column.items()
        },
        **{f"column {name!r}": kind for name, kind in column_types.items()},
        "missing cells": "filled in" if accepts_missing else "refused",
        "classes": f"{len(classes)} ({format_names(classes, _MAX_LISTED_NAMES)})",
    }
    key_width = max(map(len, properties))
    for key, value in properties.items():
        print_stdout(f"{key:<{key_width}}  {value}")
