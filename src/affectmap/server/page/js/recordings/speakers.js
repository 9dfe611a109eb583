// The names that the user gives to speakers. A voice is `{hash, speaker}`: the audio's content, and
// the speaker label of a segment or channel in it, or null for the whole recording.

import { settings } from "../storage.js";

const KEY_PREFIX = "speaker-name:";

export const getSpeakerKey = ({ hash, speaker }) =>
  KEY_PREFIX + JSON.stringify([hash, speaker ?? null]);

export const getSpeakerName = (voice) => settings.get(getSpeakerKey(voice)) ?? "";

export function setSpeakerName(voice, name) {
  if (name.trim()) settings.set(getSpeakerKey(voice), name.trim());
  else settings.delete(getSpeakerKey(voice));
}
