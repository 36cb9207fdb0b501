"""Reproductions of the experiments in the PPC paper (2004) and in Lozano's thesis (2007)."""
