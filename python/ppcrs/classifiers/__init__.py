"""The classifiers. Import them from :mod:`ppcrs`."""
