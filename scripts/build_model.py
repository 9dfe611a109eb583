"""Rebuild a bundled model: `python -m scripts.build_model bundled|open CORPORA`.

CORPORA holds one directory for each corpus below. A directory `NAME-remaining` holds more clips
of the corpus `NAME`.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from affectmap.corpora import Corpus, read_corpus, require_audio
from affectmap.corpora.corpus import merge_corpora
from affectmap.encoders.settings import ROBUST_FEATURES
from affectmap.model.provenance import SourceTerms
from affectmap.model.serialization import BUNDLED_DIRECTORY, save_model
from affectmap.training.config import TrainingConfig
from affectmap.training.trainer import Trainer

_UNVERIFIED = ", as third parties report it; the makers' own page was not seen"

OPEN_CORPORA = ("crema-d", "emodb", "banglaser", "jl")
CORPORA = {"bundled": (*OPEN_CORPORA, "emotale"), "open": OPEN_CORPORA}
TARGETS = {"bundled": "ratings,words", "open": "words"}
# Without a head from ratings, the fine-tuned encoder costs about four points of UAR.
FEATURES = {"bundled": ROBUST_FEATURES, "open": "whisper"}
NEUTRAL_CORPUS = "commonvoice"
# Chosen so that each model calls about 80% of the plain development speech neutral.
NEUTRAL_FRACTION = 0.91
TERMS = {
    "emotale": SourceTerms(
        "EmoTale",
        '"EmoTale: An Enacted Speech-emotion Dataset in Danish", ASRU 2025, '
        "https://github.com/snehadas/EmoTale",
        "Under copyright, with no license; the authors ask for a citation",
        commercial_use=False,
    ),
    "crema-d": SourceTerms(
        "CREMA-D",
        "Cao et al. 2014, https://github.com/CheyneyComputerScience/CREMA-D",
        "Open Database License 1.0. Public use of the model needs a notice that names CREMA-D "
        "and that license. An adapted database in public use must be offered under it too",
        commercial_use=True,
    ),
    "emodb": SourceTerms(
        "EmoDB",
        "Burkhardt et al. 2005, Berlin Database of Emotional Speech",
        "Freely available with attribution; audEERING publishes it as CC0",
        commercial_use=True,
    ),
    "banglaser": SourceTerms(
        "BanglaSER",
        "Das et al. 2022, Data in Brief 42, https://data.mendeley.com/datasets/t9h6p943xy/5",
        f"CC BY 4.0{_UNVERIFIED}",
        commercial_use=True,
    ),
    "jl": SourceTerms(
        "JL Corpus",
        "James, Tian and Watson 2018, https://github.com/tli725/JL-Corpus",
        f"CC0{_UNVERIFIED}",
        commercial_use=True,
    ),
    NEUTRAL_CORPUS: SourceTerms(
        "Common Voice", "Mozilla Common Voice 6.1", "CC0", commercial_use=True
    ),
    "norms": SourceTerms(
        "The Glasgow Norms (word definitions)",
        "Scott et al. 2019",
        "CC BY 4.0",
        commercial_use=True,
    ),
    "noise": SourceTerms(
        "ESC-10 (noise for the encoder's adapter)", "Piczak 2015", "CC BY 3.0", commercial_use=True
    ),
    "rooms": SourceTerms(
        "IR-Library (rooms for the encoder's adapter)",
        "https://github.com/itsmusician/IR-Library",
        "MIT, copyright 2022 Conner",
        commercial_use=True,
    ),
    "encoder": SourceTerms(
        "Whisper (encoder)",
        "OpenAI, https://huggingface.co/openai/whisper-small",
        "MIT in OpenAI's repository, Apache-2.0 on its model page",
        commercial_use=True,
    ),
}


def read_whole_corpus(corpora_directory: Path, name: str) -> Corpus:
    """Read a corpus together with its `-remaining` directory, in one namespace of speakers."""
    corpus = read_corpus(corpora_directory / name)
    if (remaining_directory := corpora_directory / f"{name}-remaining").is_dir():
        remaining = read_corpus(remaining_directory)
        clips = pd.concat([corpus.clips, remaining.clips])
        corpus = Corpus.from_tables(
            name, corpus.layout, clips, pd.concat([corpus.ratings, remaining.ratings])
        )
    return require_audio(replace(corpus, name=name))


def prepare_trainer(model_name: str, corpora_directory: Path) -> Trainer:
    """Encode the training corpora of the bundled model `model_name`."""
    corpus = merge_corpora(
        [read_whole_corpus(corpora_directory, name) for name in CORPORA[model_name]]
    )
    config = TrainingConfig.from_options(
        FEATURES[model_name],
        targets=TARGETS[model_name],
        neutral=corpora_directory / NEUTRAL_CORPUS,
    )
    trainer = Trainer.prepare(corpus, np.arange(len(corpus.clips)), config)
    linear_trainer = replace(trainer.linear_trainer, neutral_fraction=NEUTRAL_FRACTION)
    return replace(trainer, linear_trainer=linear_trainer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CORPORA)
    parser.add_argument("corpora", type=Path)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    trainer = prepare_trainer(arguments.name, arguments.corpora)
    model = trainer.fit(np.arange(len(trainer.corpus.clips)))
    adapter_sources = ("noise", "rooms") if model.encoder.settings.adapter else ()
    sources = (*CORPORA[arguments.name], NEUTRAL_CORPUS, "norms", *adapter_sources, "encoder")
    provenance = replace(model.provenance, terms=tuple(TERMS[name] for name in sources))
    save_model(replace(model, provenance=provenance), BUNDLED_DIRECTORY / arguments.name)


if __name__ == "__main__":
    main()
