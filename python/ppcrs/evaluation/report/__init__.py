"""Renders the results of a comparison as text, plots and HTML."""
