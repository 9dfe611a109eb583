import pytest

from affectmap.errors import InputError
from affectmap.inputs.lexicon import build_lexicon, load_norms, make_lexicon_rows


def test_build_lexicon_inverts_lexicon_rows():
    rows = make_lexicon_rows(load_norms())
    assert make_lexicon_rows(build_lexicon(rows)) == rows


def test_build_lexicon_names_an_invalid_row():
    with pytest.raises(InputError, match="Draft, row 1: arousal is 2"):
        build_lexicon([{"word": "a", "arousal": 2, "valence": 0, "dominance": None}], "Draft")
