"""Summaries, comparison and selection of the rows of `analyze` and `timeline`."""
