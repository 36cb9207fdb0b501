"""Model files of format 1. Every later release must give the outputs recorded in `NAME.json`."""

from pathlib import Path

DIRECTORY = Path(__file__).parent


def get_model_outputs(model, queries):
    """Return the public attributes of `model` and its predictions, as `NAME.json` records them."""
    feature_names = model.feature_names_in_
    return {
        "names": None if feature_names is None else feature_names.tolist(),
        "dtype": model.classes_.dtype.str,
        "classes": [f"{type(label).__name__} {label!s}" for label in model.classes_.tolist()],
        "predictions": [model.classes_.tolist().index(y) for y in model.predict(queries).tolist()],
        "probabilities": model.predict_proba(queries).tolist(),
    }
