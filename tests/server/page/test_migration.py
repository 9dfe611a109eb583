"""Browser storage as the first release wrote it."""

import base64
import json

from tests.server.page.driver import get_scores, read_csv

WRITE_STORAGE = """async ({ settings, recordings, blocks }) => {
    for (const [key, value] of settings) localStorage.setItem(key, value);
    const request = indexedDB.open("affectmap", 1);
    await new Promise(resolve => (request.onsuccess = resolve));
    const transaction = request.result.transaction(["recordings", "takes"], "readwrite");
    for (const { base64, ...fields } of recordings) {
        const bytes = Uint8Array.from(atob(base64), character => character.charCodeAt(0));
        const file = new File([bytes], fields.name);
        const peaks = new Float32Array(fields.peaks);
        transaction.objectStore("recordings").put({ ...fields, file, bytes: file.size, peaks });
    }
    for (const { block, ...fields } of blocks) {
        transaction.objectStore("takes").put({ ...fields, block: new Int16Array(block) });
    }
    await new Promise(resolve => (transaction.oncomplete = resolve));
}"""


def to_json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def make_recording(path, added, speaker=None):
    row = {"start": 0.25, "end": 1.25, "speaker": speaker, "text": None, "message": None}
    row |= {"arousal": 0.5, "valence": 0.5, "dominance": 0.5, "status": "ok", "impression": "AAAA"}
    return {
        **{
            "name": path.name,
            "added": added,
            "base64": base64.b64encode(path.read_bytes()).decode(),
        },
        **{"apart": speaker is not None, "seconds": 1.8, "channels": 1, "tiers": []},
        **{"peaks": [0.1] * 90, "peaksPerSecond": 50, "rows": [row]},
        **{"phase": "ready", "message": "", "model": "0123456789abcdef"},
    }


def make_rating(file, scores, speaker=None, start=0.25):
    rating = {"file": file, "start": start, "end": 1.25, "speaker": speaker, "skipped": False}
    rating |= dict(zip(("arousal", "valence", "dominance"), map(int, scores), strict=False))
    return f"rating:{to_json([file, start, 1.25])}", rating


def make_word(name, arousal, source):
    word = {"word": name, "arousal": arousal, "valence": 0.4, "dominance": 0.5}
    word |= {f"{dimension}_spread": 0.12 for dimension in ("arousal", "valence", "dominance")}
    pairs = ("arousal_valence", "arousal_dominance", "valence_dominance")
    return word | {f"{pair}_correlation": 0 for pair in pairs} | {"source": source}


def test_released_storage_opens_whole(ui, write_clip, speech):
    paths = [write_clip(name, variant) for variant, name in enumerate(["a.wav", "b.wav", "c.wav"])]
    default_words = [make_word(name, 0.3, "old") for name in ("angry", "happy", "neutral", "sad")]
    words = [*default_words[:3], make_word("wistful", 0.2, "placed on the map")]
    settings = [
        *[("rater", "Zoë"), ("sample", "10"), ("theme", "dark"), ("current", "b.wav")],
        (f"words:{to_json(default_words)}", [word | {"look": 1} for word in words]),
        ('speaker:["a.wav",null]', "Ann"),
        ('speaker:["removed.wav",null]', "Rob"),
        make_rating("a.wav", "123"),
        make_rating("b.wav", "456", "channel 1"),
        make_rating("c.wav", "7"),
        make_rating("removed.wav", "765"),
        make_rating("c.wav", "222", start=0.5),  # No row of c.wav starts there.
    ]
    recordings = [make_recording(paths[0], 1), make_recording(paths[1], 2, "channel 1")]
    block = (speech[4000:20_000] * 32767).astype(int).tolist()
    storage = {
        "settings": [(key, to_json(value)) for key, value in settings],
        "recordings": [*recordings, make_recording(paths[2], 3)],
        "blocks": [{"name": "microphone-1.wav", "rate": 16_000, "block": block}] * 2,
    }
    ui.page.evaluate(WRITE_STORAGE, storage)
    ui.reload()
    tabs = ["a.wav 0:02", "b.wav 0:02", "c.wav 0:02", "microphone-1.wav 0:02"]
    ui.expect("#recordings li").to_have_text(tabs)
    ui.expect(".handle").to_have_text(["angry", "happy", "neutral", "wistful"])
    ui.expect("html").to_have_attribute("data-theme", "dark")
    assert read_csv(ui.download("#save-words"))[-1]["arousal"] == "0.2"

    ui.reload()
    ui.wait_until_idle()
    ui.start_rating()
    ui.expect("#rater").to_have_value("Zoë")
    ui.expect("#sample-size").to_have_value("10")
    ui.expect("#scales [aria-pressed=true]").to_have_text(["7"])
    ui.page.keyboard.type("11")
    ui.expect("#replaced-ratings").to_contain_text("1 rating of c.wav")
    ui.page.click("text=It is the same audio")
    rows = ui.save_ratings()
    assert {row["rater"] for row in rows} == {"Zoë"}
    assert [(row["file"], row["speaker"], row["channel"], get_scores(row)) for row in rows] == [
        ("a.wav", "Ann", "", "123"),
        ("b.wav", "channel 1", "1", "456"),
        ("c.wav", "c", "", "711"),
        ("c.wav", "c", "", "222"),
        ("removed.wav", "Rob", "", "765"),
    ]
