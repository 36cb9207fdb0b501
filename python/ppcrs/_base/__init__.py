"""Base classes of the estimators and the reducers."""
