"""EmoTale, and the corpora whose labels are in their file names."""

import pytest

from affectmap.corpora import read_corpus, require_audio
from affectmap.errors import InputError
from tests.corpora.fixtures import list_cells, write_file

EMOTALE = """file,a1_A,a1_V,a1_D,a1_cat,a2_A,a2_V,a2_D,a2_cat,gt_emotion
DK_901_A_1.wav,5.0,1.0,4.0,A,4.0,2.0,,A,A
EN_902_B_3.wav,1.0,3.0,2.0,S,2.0,3.0,2.0,N,B
"""


def get_rows(table, *columns):
    return [list_cells(row) for row in table[list(columns)].to_numpy()]


def touch_files(root, *names):
    for name in names:
        write_file(root / name)


def test_read_emotale_gives_clips_and_ratings(tmp_path):
    write_file(tmp_path / "annotations.csv", EMOTALE)
    write_file(tmp_path / "speaker_info.csv", "speaker,gender,age\n901,F,30\n")
    touch_files(tmp_path, "wav/DK_901_A_1.flac", "wav/EN_902_B_3.flac")
    corpus = require_audio(read_corpus(tmp_path))
    assert get_rows(
        corpus.clips, "speaker", "sex", "language", "word", "perceived", "no_agreement"
    ) == [
        ["901", "female", "Danish", "angry", "angry", False],
        ["902", None, "English", "bored", None, True],
    ]
    assert get_rows(corpus.clips, "arousal", "valence", "dominance")[0] == [0.875, 0.125, 0.75]
    assert get_rows(corpus.ratings, "rater", "word", "dominance")[1:3] == [
        ["a2", "angry", None],
        ["a1", "sad", 0.25],
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(",S,", ",Z,", "a1_cat is 'Z'"), ("3.0,2.0,N", "7,2.0,N", "valence 7"), ("EN_", "", "file")],
)
def test_read_emotale_rejects_invalid_labels(tmp_path, old, new, message):
    write_file(tmp_path / "annotations.csv", EMOTALE.replace(old, new))
    with pytest.raises(InputError, match=f"row 3: {message}"):
        read_corpus(tmp_path)


def test_read_emodb_maps_german_letters(tmp_path, caplog):
    touch_files(tmp_path / "wav", *(f"91b77{letter}z.wav" for letter in "AEFLNTW"))
    touch_files(tmp_path / "wav", "._91b77Ay.wav", "notes.wav", "91b77Ax.txt")
    clips = read_corpus(tmp_path).clips
    assert " ".join(clips["word"]) == "fearful disgusted happy bored neutral sad angry"
    assert set(clips["speaker"]) == {"91"}
    assert "Skipping 1 recordings" in caplog.text


def test_read_ravdess_takes_each_audio_clip_once(tmp_path):
    touch_files(tmp_path / "Actor_91", "03-01-02-01-01-01-91.wav", "01-01-02-01-01-01-91.mp4")
    touch_files(tmp_path / "Actor_92", "03-02-08-02-01-01-92.wav")
    touch_files(tmp_path / "audio_speech_actors_01-24/Actor_91", "03-01-02-01-01-01-91.wav")
    assert get_rows(
        read_corpus(tmp_path).clips, "speaker", "sex", "word", "vocal_channel", "intensity"
    ) == [
        ["91", "male", "calm", "speech", "normal"],
        ["92", "female", "surprised", "song", "strong"],
    ]


def test_read_crema_d_expands_votes(tmp_path):
    touch_files(
        tmp_path / "AudioWAV", "9001_ABC_ANG_HI.wav", "9002_ABC_SAD_X.wav", "1076_MTI_SAD_XX.wav"
    )
    touch_files(tmp_path / "AudioMP3", "9001_ABC_ANG_HI.mp3", "9002_ABC_SAD_XX.mp3")
    votes = (
        "9001_ABC_ANG_HI,1,2,0,0,0,0\n9002_ABC_SAD_XX,0,0,0,0,1,1\n9003_ABC_SAD_XX,0,0,0,0,0,9\n"
    )
    write_file(tmp_path / "voice_votes.csv", "fileName,A,D,F,H,N,S\n" + votes)
    corpus = require_audio(read_corpus(tmp_path))
    assert get_rows(corpus.clips, "id", "word", "intensity", "perceived", "no_agreement") == [
        ["9001_ABC_ANG_HI", "angry", "high", "disgusted", False],
        ["9002_ABC_SAD_XX", "sad", None, None, True],
    ]
    assert corpus.clips["audio"].str.endswith(".wav").all()
    assert " ".join(corpus.ratings["word"]) == "angry disgusted disgusted neutral sad"
    assert corpus.ratings["rater"].isna().all()


def test_read_crema_d_rejects_fractional_votes(tmp_path):
    touch_files(tmp_path, "9001_ABC_ANG_HI.wav")
    write_file(
        tmp_path / "voice_votes.csv", "fileName,A,D,F,H,N,S\n9001_ABC_ANG_HI,0.5,0.5,0,0,0,0\n"
    )
    with pytest.raises(InputError, match="row 2: each word needs a count"):
        read_corpus(tmp_path)
