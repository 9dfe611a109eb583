import numpy as np
import pytest
import soundfile

from affectmap import InputError
from affectmap.inputs.speakers import infer_speaker


@pytest.fixture
def voices(tmp_path, speech):
    for name in ("calm.wav", "ann_1.wav", "bob_1.wav"):
        soundfile.write(tmp_path / name, speech, 16_000)
    return tmp_path


def test_baseline_moves_result_towards_neutral(emotale_analyzer, voices):
    neutral = emotale_analyzer.words()["neutral"].center
    [before] = emotale_analyzer.analyze(voices / "ann_1.wav")
    [after] = emotale_analyzer.analyze(voices / "ann_1.wav", baseline=voices / "calm.wav")
    far, near = (
        np.linalg.norm([one.arousal, one.valence, one.dominance] - neutral)
        for one in (before, after)
    )
    assert near < 0.7 * far
    assert after.probabilities["neutral"] > before.probabilities["neutral"]


def test_baseline_table_adapts_only_listed_speakers(analyzer, voices, caplog):
    (voices / "calm.csv").write_text("Speaker;File;Start;End\nAnn;calm.wav;0;3,5\n")
    files = [voices / "ann_1.wav", voices / "bob_1.wav"]
    ann, bob = analyzer.analyze(files, baseline=voices / "calm.csv")
    assert (ann.speaker, bob.speaker) == ("Ann", None)
    assert (ann.adapted, bob.adapted) == (True, False)
    assert "not adapted" in bob.message
    assert ann.arousal == analyzer.analyze(files[0], baseline=voices / "calm.wav")[0].arousal
    assert bob.arousal == analyzer.analyze(files[1])[0].arousal
    assert "match no speaker" in caplog.text


@pytest.mark.parametrize(
    ("file", "speaker"),
    [
        ("x/DK_03_A.wav", "03"),
        ("x/03a01.wav", "03"),
        ("x/031.wav", None),
        ("ann/take.wav", "ann"),
        ("x/anna.wav", None),
        ("x/ann-03.wav", None),
        ("x/ANN_take_1.wav", "ann"),
        ("ann/1_a.wav", None),
        ("x/P3_take_1.wav", "03"),
        ("x/P4_take_1.wav", None),
        ("P4/1_a.wav", None),
        ("x/take_1.wav", None),
        ("x/session_01_bo.wav", None),
        ("x/bo_1.wav", None),
        ("x/speaker_1.wav", "1"),
        ("4/1.wav", None),
        ("4/1_a.wav", None),
        ("4/1/a.wav", None),
        ("03/1.wav", "03"),
        ("2024/03_a.wav", "03"),
        ("x/01-05-2024.wav", None),
        ("x/03-01-06-02-01-01-06.wav", None),
        ("ann/data/set/a.wav", None),
    ],
)
def test_infer_speaker_needs_one_unambiguous_match(file, speaker):
    assert infer_speaker(file, ["03", "1", "ann"]) == speaker


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("file,speaker,channel\nann_2.wav,ann,1\n", [True, False]),
        ("file,channel\nann_2.wav,2\n", [False, True]),
        ("file,speaker\ncalm.wav,ann\n", [False, False]),
        ("file\ncalm.wav\n", [False, False]),
    ],
)
def test_baseline_is_not_applied_to_another_channel(analyzer, voices, speech, table, expected):
    stereo = np.stack([speech[8_000:24_000], speech[24_000:40_000]], axis=1)
    soundfile.write(voices / "ann_2.wav", stereo, 16_000)
    (voices / "calm.csv").write_text(table)
    (voices / "clips.csv").write_text("file,channel\nann_2.wav,1\nann_2.wav,2\n")
    results = analyzer.analyze(voices / "clips.csv", baseline=voices / "calm.csv")
    assert [result.adapted for result in results] == expected


def test_baseline_rejects_silence(analyzer, voices):
    soundfile.write(voices / "mute.wav", np.zeros(16_000), 16_000)
    with pytest.raises(InputError, match=r"mute\.wav cannot be used: no speech"):
        analyzer.analyze(voices / "ann_1.wav", baseline=voices / "mute.wav")
