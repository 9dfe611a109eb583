"""The keys by which a model recognizes its training clips and speakers. They are stored hashed."""

from pathlib import PurePath

import numpy as np
import pandas as pd

from affectmap.corpora import Corpus
from affectmap.model.provenance import Provenance, TrainingSet, hash_keys
from affectmap.training.features import Features, Indices


def make_audio_keys(features: Features) -> list[str]:
    return [f"audio {digest}" for digest in features.digests]


def make_name_keys(corpus: Corpus, features: Features) -> list[str]:
    """Return keys that still match after a clip is resampled or converted to another format."""
    clips = corpus.clips
    return [
        f"clip {PurePath(audio).stem} {speaker} {start} {seconds:.1f}"
        for audio, speaker, start, seconds in zip(
            clips["audio"], _strip_prefixes(corpus), clips["start"], features.seconds, strict=True
        )
    ]


def make_speaker_keys(corpus: Corpus) -> list[str]:
    """Return keys that include the layout, since EmoDB's speaker 03 is not RAVDESS's."""
    layouts = get_origins(corpus)["layout"]
    return [
        f"speaker {layout} {speaker}"
        for layout, speaker in zip(layouts, _strip_prefixes(corpus), strict=True)
    ]


def get_origins(corpus: Corpus) -> pd.DataFrame:
    """Return the `corpus` and `layout` that each clip had before any merge."""
    if corpus.layout == "merged":
        return corpus.clips[["corpus", "layout"]]
    return pd.DataFrame({"corpus": corpus.name, "layout": corpus.layout}, corpus.clips.index)


def extend_provenance(
    provenance: Provenance, corpus: Corpus, features: Features, labels: dict[str, Indices]
) -> Provenance:
    """Add the clips that a fit learned from. `labels` has them for each kind of label."""
    indices = np.unique(np.concatenate(list(labels.values())))
    speakers = corpus.clips["speaker"]
    keys = [
        *np.array(make_audio_keys(features))[indices],
        *np.array(make_name_keys(corpus, features))[indices],
        *np.array(make_speaker_keys(corpus))[indices[speakers.iloc[indices].notna()]],
    ]
    training_sets = list(provenance.training_sets)
    origins = get_origins(corpus).iloc[indices]
    for (name, layout), clips in origins.groupby(["corpus", "layout"], sort=False):
        kinds = [kind for kind, used in labels.items() if clips.index.isin(used).any()]
        minutes = round(float(features.seconds[clips.index].sum()) / 60, 1)
        speaker_count = speakers[clips.index].nunique()
        training_sets.append(
            TrainingSet(
                str(name), str(layout), len(clips), speaker_count, minutes, " and ".join(kinds)
            )
        )
    fingerprints = np.union1d(provenance.fingerprints, hash_keys(keys))
    return Provenance(tuple(training_sets), fingerprints, provenance.terms)


def _strip_prefixes(corpus: Corpus) -> list[str]:
    """Return each clip's speaker without the prefix that merging adds."""
    speakers = map(str, corpus.clips["speaker"])
    return [name.split("/", 1)[-1] if corpus.layout == "merged" else name for name in speakers]
