"""Labeled speech corpora: one reader per layout, one table type."""

from affectmap.corpora.corpus import OTHER, Corpus
from affectmap.corpora.files import require_audio
from affectmap.corpora.reading import protect_corpora, read_corpora, read_corpus, read_rated_words

__all__ = [
    "OTHER",
    "Corpus",
    "protect_corpora",
    "read_corpora",
    "read_corpus",
    "read_rated_words",
    "require_audio",
]
