"""Readers for the table file formats, and `read_table`, which returns features and labels."""
