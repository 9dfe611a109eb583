import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from affectmap.cli import app

WORDS = ["angry", "happy", "neutral", "sad"]


@pytest.fixture
def rows():
    """240 rows of 6 speakers, of which 24 are unsure and 12 have no word."""
    random, count = np.random.default_rng(0), 240
    speakers = np.arange(count) % 6
    points = random.uniform(0.2, 0.7, (count, 3)) + 0.04 * speakers[:, None]
    probabilities = random.dirichlet(np.ones(4), count).round(4)
    frame = pd.DataFrame(points.round(4), columns=["arousal", "valence", "dominance"])
    frame[[f"p_{word}" for word in WORDS]] = probabilities
    frame["word"] = np.array(WORDS)[probabilities.argmax(axis=1)]
    frame["confidence"] = probabilities.max(axis=1)
    frame["speech_seconds"] = random.uniform(1, 4, count).round(2)
    frame.iloc[7::20] = None
    frame["status"] = "ok"
    frame.loc[3::10, "status"] = "unsure"
    frame.loc[7::20, "status"] = "no_speech"
    frame.insert(0, "file", [f"/audio/s{s}/clip{index}.wav" for index, s in enumerate(speakers)])
    return frame.assign(start=0.0, end=5.0, speaker=[f"s{speaker}" for speaker in speakers])


@pytest.fixture
def invoke():
    """Run the command line in this process, and return its standard output."""

    def invoke_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke_command
