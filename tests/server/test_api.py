"""The HTTP routes, against the Python API as the oracle."""

import io
import json
import sys
import tempfile

import numpy as np
import pytest
import soundfile

from affectmap.output.destination import TIMELINE_SUFFIXES


def read_upload(path, name=None):
    return (name or path.name, path.read_bytes())


def to_api_rows(results, name):
    return [
        result.to_dict(results.words) | {"file": name, "base_directory": None} for result in results
    ]


@pytest.fixture(scope="module")
def hear_messages(client, speech_path):
    lines = client.post("/hear", files={"file": read_upload(speech_path)}).text.splitlines()
    return [json.loads(line) for line in lines]


def test_analyze_equals_the_library_beside_an_unreadable_file(client, analyzer, speech_path):
    name = "../<b>é</b>.wav"
    files = [("file", ("notes.wav", b"no audio")), ("file", read_upload(speech_path, name))]
    bad, good = client.post("/analyze", files=files, data={"words": "sad,bored"}).json()["rows"]
    assert (bad["file"], bad["status"]) == ("notes.wav", "error")
    assert [good] == to_api_rows(analyzer.analyze(speech_path, words="sad,bored"), name)


@pytest.mark.parametrize("route", ["analyze", "timeline"])
def test_baseline_adapts_the_rows(client, analyzer, speech_path, route):
    files = {"file": read_upload(speech_path), "baseline": read_upload(speech_path, "calm.csv")}
    expected = to_api_rows(
        getattr(analyzer, route)(speech_path, baseline=speech_path), speech_path.name
    )
    assert client.post(f"/{route}", files=files).json()["rows"] == expected


def test_timeline_takes_a_textgrid_a_tier_and_a_hop(client, analyzer, speech_path, textgrid_path):
    files = {"file": read_upload(speech_path), "segments": read_upload(textgrid_path)}
    rows = client.post("/timeline", files=files, data={"tier": "ben", "hop": 1}).json()["rows"]
    expected = analyzer.timeline(speech_path, segments=textgrid_path, tier="ben", hop=1)
    assert rows == to_api_rows(expected, speech_path.name)
    assert {row["speaker"] for row in rows} == {"ben"}


def test_hear_gives_a_waveform_and_then_the_rows(hear_messages, analyzer, speech_path):
    waveform, *rows, end = hear_messages
    assert len(waveform["peaks"]) == int(waveform["seconds"] * waveform["peaks_per_second"])
    assert max(waveform["peaks"][-30:]) == 0 < max(waveform["peaks"][:100])
    assert [row["word"] for row in rows] == [row.word for row in analyzer.timeline(speech_path)]
    assert end == {"type": "end"}


@pytest.mark.parametrize("output_format", ["csv", "vtt", "textgrid"])
def test_export_equals_a_fresh_timeline_without_the_audio(
    client, hear_messages, speech_path, output_format
):
    words = [client.get("/word", params={"name": name}).json() for name in ("Boredom", "calm")]
    timeline = {
        "file": speech_path.name,
        "seconds": hear_messages[0]["seconds"],
        "words": words,
        "rows": hear_messages[1:-1],
    }
    exported = client.post(
        "/export", files={"heard": json.dumps(timeline)}, data={"format": output_format}
    )
    options = {"format": output_format, "words": "bored,calm"}
    fresh = client.post("/timeline", files={"file": read_upload(speech_path)}, data=options)
    assert "bored" in exported.text or "calm" in exported.text
    assert exported.text == fresh.text


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        ({}, {"words": "hapy"}, "Did you mean happy"),
        ({}, {"hop": "soon"}, "hop: "),
        ({}, {"hop": "nan"}, "`hop` must be"),
        ({}, {"format": "doc"}, "format: "),
        ({"file": ("a.wav", b"")}, {}, "the file is empty"),
        (
            {"lexicon": ("my words.csv", b"word,arousal,valence,dominance\nx,7,0,0")},
            {},
            "my words.csv, row 2",
        ),
        ({"segments": ("a.TextGrid", b"nonsense")}, {}, "a.TextGrid is not a TextGrid"),
    ],
)
def test_bad_input_is_explained_and_deleted(
    client, speech_path, tmp_path, monkeypatch, files, data, message
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    route = "/timeline" if data else "/hear"
    response = client.post(route, files={"file": read_upload(speech_path)} | files, data=data)
    assert response.status_code == 422
    assert message in response.json()["detail"]
    assert str(tmp_path) not in response.text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("route", ["/analyze", "/hear", "/playable"])
def test_uploads_are_deleted_after_the_response(client, speech_path, tmp_path, monkeypatch, route):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert client.post(route, files={"file": read_upload(speech_path)}).status_code == 200
    assert not list(tmp_path.iterdir())


def test_create_app_lexicon_sets_default_words_and_extends_vocabulary(create_client, tmp_path):
    (path := tmp_path / "mine.csv").write_text("word,arousal,valence,dominance\nwry,0.3,0.6,\n")
    about = create_client(lexicon=path).get("/about").json()
    assert [(word["word"], word["dominance"]) for word in about["words"]] == [("wry", None)]
    assert {"wry", "angry"} <= set(about["vocabulary"])


@pytest.mark.parametrize("name", [" ", "=1+1", "a,b", "a\nb"])
def test_word_rejects_names_that_the_command_line_cannot_take(client, name):
    assert client.get("/word", params={"name": name}).status_code == 422


def test_manifest_has_channels_and_no_formulas(client):
    rating = {"file": "=a.wav", "start": 0, "end": 1, "speaker": "@b", "rater": "+c"}
    rating |= {"arousal": 0, "valence": 0.5, "dominance": 1}
    lines = client.post("/manifest", json=[rating, rating | {"channel": 2}]).text.splitlines()
    assert lines == [
        "file,start,end,speaker,rater,arousal,valence,dominance,channel",
        "./=a.wav,0.0,1.0,'@b,'+c,0.0,0.5,1.0,",
        "./=a.wav,0.0,1.0,'@b,'+c,0.0,0.5,1.0,2",
    ]


def test_openapi_describes_fields_formats_and_errors(client):
    description = client.get("/openapi.json").json()
    route = description["paths"]["/timeline"]["post"]
    body = route["requestBody"]["content"]["multipart/form-data"]["schema"]["$ref"]
    fields = description["components"]["schemas"][body.rpartition("/")[2]]["properties"]
    assert {"file", "segments", "tier", "channels", "hop", "words", "lexicon"} <= set(fields)
    assert fields["format"]["anyOf"][0]["enum"] == list(TIMELINE_SUFFIXES)
    assert {"200", "413", "422", "503"} <= set(route["responses"])


def test_about_names_the_model_and_keeps_the_released_limit_fields(client, analyzer):
    about = client.get("/about").json()
    assert about["model_name"] == analyzer.model.name != ""
    assert about["limits"] == {
        **{"megabytes": 1000, "minutes": 240, "queue": 16, "streams": 16},
        **{"words": 200, "rows": 30_000, "patience": 30},
    }


def test_word_leaves_the_dominance_of_a_new_word_open(client):
    word = client.get("/word", params={"name": "Livid"}).json()
    assert (word["word"], word["arousal"], word["dominance"]) == ("livid", 0.5, None)


@pytest.mark.parametrize(
    "output_format", sorted(set(TIMELINE_SUFFIXES) - {"csv", "jsonl", "parquet"})
)
def test_timeline_and_export_give_no_annotation_for_an_unreadable_file(client, output_format):
    files, data = {"file": ("notes.wav", b"no audio")}, {"format": output_format}
    rows = client.post("/timeline", files=files).json()["rows"]
    words = client.get("/about").json()["words"]
    timeline = json.dumps({"file": "notes.wav", "seconds": 0, "words": words, "rows": rows})
    for response in (
        client.post("/timeline", files=files, data=data),
        client.post("/export", files={"heard": timeline}, data=data),
    ):
        assert response.status_code == 422
        assert f"notes.wav cannot be scored: {rows[0]['message']}" in response.json()["detail"]


def test_timeline_table_has_an_error_row_for_an_unreadable_file(client):
    files = {"file": ("notes.wav", b"no audio")}
    response = client.post("/timeline", files=files, data={"format": "jsonl"})
    assert response.json()["status"] == "error"


def test_playable_extracts_one_channel(client, speech):
    stereo = np.stack([speech, 0.5 * speech[::-1]], axis=1)
    soundfile.write(wav := io.BytesIO(), stereo, 16_000, format="WAV")
    files = {"file": wav.getvalue()}
    flac = client.post("/playable", files=files, data={"channel": 2}).content
    np.testing.assert_allclose(soundfile.read(io.BytesIO(flac))[0], stereo[:, 1], atol=1e-4)
    assert client.post("/playable", files=files, data={"channel": 3}).status_code == 422


# A decoder process that exits on its first task, as it would on a segmentation fault.
CRASHING_DECODER = """
import os, pickle, sys
pickle.dump(True, sys.stdout.buffer)
sys.stdout.flush()
sys.stdin.buffer.read(1)
os._exit(139)
"""


def test_decoder_crash_fails_only_its_own_request(create_client, speech, monkeypatch):
    soundfile.write(flac := io.BytesIO(), speech, 16_000, format="FLAC")
    client, files = create_client(), {"file": flac.getvalue()}
    with monkeypatch.context() as patch:
        decoders = client.app.state.service.decoders
        patch.setattr(decoders, "_command", (sys.executable, "-c", CRASHING_DECODER))
        for route in ("/analyze", "/timeline", "/hear", "/playable"):
            assert "crashes the decoder" in client.post(route, files=files).text
    assert client.post("/analyze", files=files).json()["rows"][0]["word"]
