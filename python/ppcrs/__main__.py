"""Runs the command line for `python -m ppcrs`."""

from ppcrs.cli import main

main()
