"""Analysis of the labels of a corpus, without its audio."""
