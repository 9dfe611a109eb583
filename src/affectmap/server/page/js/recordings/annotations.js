// Decides which recordings an annotation or a table belongs to. It is used only for recordings
// that share its stem or that it names, or for a single recording that came with it.

import { postForm, readJson } from "../api.js";
import { appendNotice } from "../dom.js";
import { formatCount, formatNames, getBaseName, removeSuffix } from "../format.js";
import { state } from "../state.js";
import { setSpeakerName } from "./speakers.js";
import { findRecording } from "./store.js";

const MAX_FILES_TO_INSPECT = 10;

const getFullStem = ({ path }) => removeSuffix(path).normalize().toLowerCase();
const getBaseStem = (entry) => getBaseName(getFullStem(entry));

const getSuffixRank = ({ path }) =>
  state.about.segment_suffixes.findIndex((suffix) => path.toLowerCase().endsWith(suffix));

/** The annotation beside `target`, or else the one with its stem anywhere, if that is unambiguous. */
function findAnnotation(target, annotationsByStem, targetsByStem) {
  const candidates = annotationsByStem.get(getBaseStem(target)) ?? [];
  const sibling = candidates.find((candidate) => getFullStem(candidate) === getFullStem(target));
  const isUnambiguous =
    new Set(candidates.map(getFullStem)).size === 1 &&
    targetsByStem.get(getBaseStem(target)).length === 1;
  return sibling ?? (isUnambiguous ? candidates[0] : undefined);
}

/** A Map from annotation entries to the recordings, out of `targets`, that share their stem. */
function matchByStem(annotations, targets) {
  const ranked = annotations.toSorted((a, b) => getSuffixRank(a) - getSuffixRank(b));
  const annotationsByStem = Map.groupBy(ranked, getBaseStem);
  const targetsByStem = Map.groupBy(targets, getBaseStem);
  const pathCounts = Map.groupBy(targets, ({ path }) => path);
  const matches = new Map();
  for (const target of targets.filter(({ path }) => pathCounts.get(path).length === 1)) {
    const annotation = findAnnotation(target, annotationsByStem, targetsByStem);
    if (annotation) matches.set(annotation, [...(matches.get(annotation) ?? []), target.recording]);
  }
  return matches;
}

/** Ask the server which recordings the file names, and apply the speakers that it lists. */
async function inspectAnnotation({ file, path }) {
  const names = JSON.stringify(state.recordings.map(({ name }) => name));
  const match = await readJson(await postForm("annotations/match", { file, names }));
  const speakerEntries = Object.entries(match.speakers);
  for (const [name, speaker] of speakerEntries) {
    setSpeakerName({ hash: findRecording(name).hash }, speaker);
  }
  if (speakerEntries.length) {
    appendNotice(
      `${path} gave the speakers of ${formatCount(speakerEntries.length, "recording")}.`,
    );
  }
  return {
    owners: match.segments.map(findRecording),
    hasSpeakers: speakerEntries.length > 0,
    isAnonymous: !match.has_names,
  };
}

/**
 * Match annotation entries to recordings. `imported` holds `{path, recording}` for the audio that
 * came with them, which has priority. Returns a Map from each annotation File to its recordings.
 */
export async function matchAnnotations(annotations, imported) {
  const matches = matchByStem(annotations, imported);
  const importedRecordings = new Set(imported.map(({ recording }) => recording));
  const importedStems = new Set(imported.map(getBaseStem));
  const earlierRecordings = state.recordings
    .filter((recording) => recording.file && !importedRecordings.has(recording))
    .map((recording) => ({ path: recording.name, recording }));
  const remaining = annotations.filter((annotation) => !importedStems.has(getBaseStem(annotation)));
  for (const match of matchByStem(remaining, earlierRecordings)) matches.set(...match);

  const unmatched = annotations.filter((annotation) => !matches.has(annotation));
  const unusedPaths = [];
  for (const annotation of unmatched) {
    const inspection =
      unmatched.length <= MAX_FILES_TO_INSPECT &&
      (await inspectAnnotation(annotation).catch(() => null));
    const annotated = new Set([...matches.values()].flat());
    const owners = (inspection?.owners ?? []).filter((owner) => !annotated.has(owner));
    if (inspection?.isAnonymous && imported.length === 1 && annotations.length === 1) {
      owners.push(imported[0].recording);
      appendNotice(
        `${annotation.path} gives the segments of ${owners[0].name}, as they came together.`,
      );
    }
    if (owners.length) matches.set(annotation, owners);
    else if (!inspection?.hasSpeakers) unusedPaths.push(annotation.path);
  }
  if (unusedPaths.length) {
    appendNotice(
      `Not used: ${formatNames(unusedPaths)}. A file of segments must be named like one recording, or list recordings in a “file” column.`,
    );
  }
  return new Map([...matches].map(([{ file }, owners]) => [file, owners]));
}
