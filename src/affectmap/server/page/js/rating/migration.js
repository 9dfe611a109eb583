// Converts the ratings and speaker names that were stored by file name and without a rater:
//
//   rating:[file, start, end]  →  {file, start, end, speaker, arousal, valence, dominance, skipped}
//   speaker:[file, speaker]    →  the name
//
// Each entry is deleted only after its replacement is stored, so an interruption loses nothing.

import { makePlaceholderHash } from "../recordings/hash.js";
import { setSpeakerName } from "../recordings/speakers.js";
import { findRecording, getRowChannel } from "../recordings/store.js";
import { settings } from "../storage.js";
import { DEFAULT_RATER, RATING_KEY_PREFIX, saveRating } from "./store.js";

const SPEAKER_KEY_PREFIX = "speaker:";

/** The listed recording's hash, unless its timeline shows that other audio may have been rated. */
function inferHash({ file, start, end }) {
  const recording = findRecording(file);
  const isRatedRow = (row) => row.start === start && row.end === end;
  const isSameAudio = recording && (!recording.rows.length || recording.rows.some(isRatedRow));
  return isSameAudio ? recording.hash : makePlaceholderHash(file);
}

function inferChannel(rating) {
  const hasSegments = Boolean(findRecording(rating.file)?.segments);
  return getRowChannel({ splitChannels: !hasSegments }, rating);
}

export function migrateRatings() {
  for (const [key, name] of settings.getEntries(SPEAKER_KEY_PREFIX)) {
    const [file, speaker] = JSON.parse(key.slice(SPEAKER_KEY_PREFIX.length));
    for (const hash of [findRecording(file)?.hash, makePlaceholderHash(file)].filter(Boolean)) {
      setSpeakerName({ hash, speaker }, name);
    }
    settings.delete(key);
  }
  const rater = settings.get("rater") || DEFAULT_RATER;
  for (const [key, rating] of settings.getEntries(RATING_KEY_PREFIX)) {
    if (rating.rater) continue;
    saveRating({ ...rating, rater, hash: inferHash(rating), channel: inferChannel(rating) });
    settings.delete(key);
  }
}
