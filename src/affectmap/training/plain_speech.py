"""Unlabeled speech that is assumed to be mostly neutral."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from affectmap.corpora import Corpus
from affectmap.encoders.encoder import Encoder
from affectmap.errors import InputError
from affectmap.inference.adaptation import read_baseline_recordings
from affectmap.training.features import Features, Indices, extract_features
from affectmap.training.workspace import Workspace
from affectmap.utils.files import StrPath

_MAX_CLIPS = 10_000

logger = logging.getLogger("affectmap")


@dataclass(frozen=True, eq=False)
class PlainSpeech:
    """The clips of the option `neutral`, as a corpus without labels.

    Attributes:
        indices: The clips that are usable and are not in the labeled corpus.
    """

    corpus: Corpus
    features: Features
    indices: Indices

    @classmethod
    def encode(
        cls, paths: Sequence[StrPath], encoder: Encoder, labeled: Features, workspace: Workspace
    ) -> Self:
        """Encode audio files, directories or manifests. A large set is sampled evenly."""
        recordings = read_baseline_recordings(paths)
        if not recordings:
            raise InputError(f"`neutral` names no audio: {', '.join(map(str, paths))}.")
        clips = pd.DataFrame(
            [
                (item.file, item.span.start, item.span.end, item.span.channel, item.speaker)
                for item in recordings[:: len(recordings) // _MAX_CLIPS + 1]
            ],
            columns=["audio", "start", "end", "channel", "speaker"],
        )
        clips["id"] = clips.index.astype(str)
        first_path = Path(paths[0]).absolute()
        name = first_path.parent.name if first_path.stem == "manifest" else first_path.stem
        corpus = Corpus.from_tables(name, "manifest", clips)
        features = extract_features(corpus.clips, encoder, workspace=workspace)
        is_labeled = features.usable & np.isin(features.digests, labeled.digests)
        if is_labeled.any():
            logger.warning(
                "Ignoring %d clips of `neutral` that are in the corpus.", is_labeled.sum()
            )
        return cls(corpus, features, np.flatnonzero(features.usable & ~is_labeled))

    def select(self, corpus: Corpus, train_indices: Indices) -> Indices:
        """Return the clips for one fit: none by a speaker of `corpus` whom it holds out."""
        speakers = corpus.clips["speaker"].dropna()
        held_out = speakers[~speakers.isin(corpus.clips["speaker"].iloc[train_indices])]
        names = set(held_out.str.split("/", n=1).str[-1].str.casefold())
        own_speakers = self.corpus.clips["speaker"].iloc[self.indices].str.casefold()
        return self.indices[~own_speakers.isin(names)]
