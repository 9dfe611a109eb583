"""The errors that a user can cause. Each message names what was wrong and how to fix it."""


class AffectmapError(Exception):
    """Base class. The command line prints these without a traceback."""


class InputError(AffectmapError, ValueError):
    """A table, corpus, lexicon, word or option cannot be used as given."""


class AudioError(AffectmapError, ValueError):
    """A recording cannot be decoded."""


class ModelError(AffectmapError, OSError):
    """A model directory or an encoder's weights cannot be loaded."""
