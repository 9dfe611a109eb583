// The sample of clips that every rater gets. It is drawn by a hash of each clip's content, channel
// and span, so the same audio gives the same sample in any browser, whatever the model answers.
// Once a clip has been rated the sample is fixed: it can grow at its end, but its order stays.

import { hashText } from "../recordings/hash.js";
import { getRowChannel, isTimelineFinished } from "../recordings/store.js";
import { state } from "../state.js";
import { settings } from "../storage.js";
import { getAllRatings, getClipKey, pickClipFields } from "./store.js";

const SAMPLE_KEY = "sample-clips";
const DEFAULT_SAMPLE_SIZE = 30;
const MIN_CLIP_SECONDS = 0.5;

export const getSampleSize = () => Number(settings.get("sample") ?? DEFAULT_SAMPLE_SIZE);
export const setSampleSize = (size) => settings.set("sample", size);

const loadSample = () => settings.get(SAMPLE_KEY) ?? { clips: [], sourceKeys: [] };

const isRatable = (row) => row.impression && row.end - row.start >= MIN_CLIP_SECONDS;

const getSourceRecordings = () =>
  state.recordings.filter(({ phase, rows }) => phase === "ready" && rows.some(isRatable));

/** Changes when the recording's content or its division into clips is changed by the user. */
const getSourceKey = ({ hash, splitChannels, segments, tier }) =>
  hashText(JSON.stringify([hash, Boolean(splitChannels), segments?.name ?? "", tier ?? ""]));

function listCandidates() {
  return getSourceRecordings().flatMap((recording) =>
    recording.rows.filter(isRatable).map((row) => {
      const { hash, name: file } = recording;
      return pickClipFields({ ...row, hash, file, channel: getRowChannel(recording, row) });
    }),
  );
}

function shuffleClips(clips) {
  const entries = clips.map((clip) => ({ clip, rank: hashText(getClipKey(clip)) }));
  return entries.sort((a, b) => (a.rank < b.rank ? -1 : 1)).map(({ clip }) => clip);
}

const removeDuplicates = (clips) => [
  ...new Map(clips.map((clip) => [getClipKey(clip), clip])).values(),
];

/** Keep the stored order and every rated clip, and fill up to the sample's size. */
function drawSample(storedSample, keepsUnratedClips) {
  const hashes = new Set(state.recordings.map(({ hash }) => hash));
  const ratedClips = getAllRatings()
    .filter(({ hash }) => hashes.has(hash))
    .map(pickClipFields);
  const ratedKeys = new Set(ratedClips.map(getClipKey));
  const isRated = (clip) => ratedKeys.has(getClipKey(clip));
  const isFixed = keepsUnratedClips && storedSample.clips.some(isRated);
  const size = getSampleSize();

  const storedClips = storedSample.clips.filter(
    (clip, index) => isRated(clip) || (isFixed && index < size),
  );
  const keptClips = removeDuplicates([...storedClips, ...shuffleClips(ratedClips)]);
  const isFull = keptClips.length >= size;
  const clips = isFull
    ? keptClips
    : removeDuplicates([...keptClips, ...shuffleClips(listCandidates())]).slice(0, size);
  const sourceKeys =
    isFixed && isFull ? storedSample.sourceKeys : getSourceRecordings().map(getSourceKey);
  return { clips, sourceKeys };
}

/**
 * Bring the sample up to date with the recordings, and describe it. Nothing is drawn while a
 * recording is queued, nor while one has failed unless `ignoresFailures`, because the sample would
 * depend on the moment. `redraws` gives up the clips that nobody has rated.
 */
export function updateSample({ ignoresFailures, redraws }) {
  const recordingsByHash = new Map(
    state.recordings.toReversed().map((recording) => [recording.hash, recording]),
  );
  const pendingRecordings = state.recordings.filter((recording) => !isTimelineFinished(recording));
  const failedRecordings = state.recordings.filter(({ phase }) => phase === "failed");
  const isWaiting = state.isAddingFiles || pendingRecordings.length > 0;
  const isBlockedByFailures = failedRecordings.length > 0 && !ignoresFailures;

  let sample = loadSample();
  if (!isWaiting && !isBlockedByFailures) {
    sample = drawSample(sample, !redraws);
    if (sample.clips.length) settings.set(SAMPLE_KEY, sample);
  } else {
    const ratedKeys = new Set(getAllRatings().map(getClipKey));
    const isStarted = sample.clips.some(
      (clip) => ratedKeys.has(getClipKey(clip)) && recordingsByHash.has(clip.hash),
    );
    if (!isStarted) sample = { clips: [], sourceKeys: [] };
  }

  const clips = sample.clips.map((clip) => ({
    ...clip,
    key: getClipKey(clip),
    recording: recordingsByHash.get(clip.hash),
  }));
  const sourceKeys = new Set(sample.sourceKeys);
  return {
    id: hashText(
      clips
        .map(({ key }) => key)
        .sort()
        .join(),
    ).slice(0, 6),
    clips: clips.filter(({ recording }) => recording),
    missingClips: clips.filter(({ recording }) => !recording),
    unsampledRecordings: getSourceRecordings().filter(
      (recording) => !sourceKeys.has(getSourceKey(recording)),
    ),
    failedRecordings,
    isWaiting,
    isBlockedByFailures,
  };
}
