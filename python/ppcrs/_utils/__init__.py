"""General utilities. This file imports nothing, so that `ppcrs.model` depends only on numpy."""
