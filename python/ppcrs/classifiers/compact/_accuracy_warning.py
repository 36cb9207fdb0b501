"""The warning for a model that loses more accuracy than `max_accuracy_loss` allows."""

from ppcrs._utils.warnings import warn_unless_validating


def warn_on_accuracy_shortfall(
    shortfall: float, max_accuracy_loss: float, loses_class_recall: bool
) -> None:
    """Warn if `shortfall`, the loss beyond `max_accuracy_loss`, is nonzero, or recall is lost."""
    if not (shortfall or loses_class_recall):
        return
    reason = (
        f"is {shortfall:.2g} short of max_accuracy_loss={max_accuracy_loss:g}: its validation "
        f"score is {shortfall + max_accuracy_loss:.2g} below that of the best model"
        if shortfall
        else f"is within max_accuracy_loss={max_accuracy_loss:g}, but has much lower recall than "
        "k-NN for some class"
    )
    warn_unless_validating(
        f"the compact model {reason}. store_rows=True (--store-rows) also allows models that "
        "store training rows",
        stacklevel=4,
    )
