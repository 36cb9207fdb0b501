"""Out-of-core fitting by map-reduce passes over the partitions of a file or a Dask collection.

`executor` defines the partitioned data, and `scan` runs one pass over it. `ppc`, `learned` and
`prototypes` fit one estimator each, through the private methods that `protocols` declares.
"""
