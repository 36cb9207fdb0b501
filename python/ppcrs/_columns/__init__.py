"""Raw columns: reading their values, inferring their types, and encoding them as features.

`ppcrs.load` imports `input_stage`, so that module and those that it imports need numpy alone. Only
`encoder`, `pruning`, `raw_duplicates`, `time_order` and the two `*_encoding` modules may import
scikit-learn, scipy or pandas at import time.
"""
