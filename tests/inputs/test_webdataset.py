import io
import json
import random
import tarfile

import pytest

from affectmap.audio.signal import WHOLE
from affectmap.inference.clips import iter_shard_clips
from affectmap.inputs.webdataset import iter_samples


def write_shard(path, members):
    """Write (name, content) pairs. A name alone holds itself, as a speaker if it is JSON."""
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for member in members:
            name, content = (member, member) if isinstance(member, str) else member
            if name.endswith(".json") and not isinstance(content, dict):
                content = {"speaker": content}
            encoded = (json.dumps(content) if isinstance(content, dict) else content).encode()
            info = tarfile.TarInfo(name)
            info.size = len(encoded)
            tar.addfile(info, io.BytesIO(encoded))
    return str(path)


def get_speakers(path):
    return {
        sample.member_name: "error" if sample.error_message else sample.metadata.get("speaker")
        for sample in iter_samples(path)
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("ep.01.json ep.01.wav ep.02.json ep.02.wav", "ep.01.wav=ep.01.json ep.02.wav=ep.02.json"),
        ("a.wav b.wav a.json b.json", "a.wav=a.json b.wav=b.json"),
        ("a.clean.wav a.noisy.wav a.json", "a.clean.wav=a.json a.noisy.wav=a.json"),
        ("a.audio.wav a.meta.json a.jpg README.txt ._a.wav", "a.audio.wav=a.meta.json"),
        ("a.wav a.wav.json", "a.wav=a.wav.json"),
        ("./a.wav a.json", "./a.wav=a.json"),
        ("ep.wav ep.json ep.01.wav", "ep.wav=ep.json ep.01.wav="),
        ("ep.wav ep.json ep.b.wav ep.b.json", "ep.wav=ep.json ep.b.wav=ep.b.json"),
        ("ep.01.wav ep.02.json", "ep.01.wav= ep.02.json=error"),
        ("dr.a.wav dr.a.json dr.b.wav dr.c.json", "dr.a.wav=dr.a.json dr.b.wav= dr.c.json=error"),
        ("x/a.wav y/a.json b.xyz", "x/a.wav= y/a.json=error b.xyz=error"),
        ("a.wav a.json a.json", "a.wav=error"),
        ("a.wav a.json a.meta.json", "a.wav=error"),
    ],
)
@pytest.mark.parametrize("shard_name", ["a.tar", "a.tar.gz"])
def test_iter_samples_matches_sidecars_in_any_order(tmp_path, shard_name, names, expected):
    pairs = (pair.split("=") for pair in expected.split())
    expected_speakers = {name: speaker or None for name, speaker in pairs}
    members, generator = names.split(), random.Random(0)
    for _ in range(3):
        assert get_speakers(write_shard(tmp_path / shard_name, members)) == expected_speakers
        generator.shuffle(members)


def test_iter_samples_pairs_repeated_names_in_order(tmp_path):
    members = [("0.wav", "x"), ("0.json", "ann"), ("0.wav", "y"), ("0.json", "bo")]
    samples = iter_samples(write_shard(tmp_path / "a.tar", members))
    assert [(s.audio, s.metadata["speaker"]) for s in samples] == [(b"x", "ann"), (b"y", "bo")]


def test_iter_samples_keys_a_dotted_sample_by_its_stem(tmp_path):
    members = ["ep.01.wav", "ep.01.normalized.txt", "a.noisy.wav", "a.cls"]
    samples = iter_samples(write_shard(tmp_path / "a.tar", members))
    assert [(sample.key, *sample.metadata) for sample in samples] == [
        ("ep.01", "normalized.txt"),
        ("a", "cls"),
    ]


def test_tar_clips_only_carries_times(tmp_path):
    members = ["a.wav", ("a.json", {"start": 90, "offset": "soon"})]
    [clip] = iter_shard_clips(write_shard(tmp_path / "a.tar", members))
    assert clip.recording.span == WHOLE
    assert (clip.columns["input_start"], clip.columns["offset"]) == (90, "soon")
