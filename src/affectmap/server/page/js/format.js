// Formatting of numbers, names and paths.

export const DIMENSIONS = ["arousal", "valence", "dominance"];

const MAX_LISTED_NAMES = 3;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);
export const compareNames = new Intl.Collator("en", { numeric: true }).compare;

export const removeSuffix = (path) => path.replace(/\.[^./]+$/, "");
export const getBaseName = (path) => path.slice(path.lastIndexOf("/") + 1);

export const formatInteger = (count) => count.toLocaleString("en");
export const formatPercent = (share) => `${Math.round(100 * share)}%`;
export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

/** "a, b, c and 4 more". */
export function formatNames(names) {
  const listed = names.slice(0, MAX_LISTED_NAMES).join(", ");
  const omittedCount = names.length - MAX_LISTED_NAMES;
  return omittedCount > 0 ? `${listed} and ${formatInteger(omittedCount)} more` : listed;
}

/** "1:05", "1:05.3" or "2:01:05". */
export function formatTime(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  const hours = Math.floor(rounded / 3600);
  const minutes = Math.floor(rounded / 60) % 60;
  const secondsText = (rounded % 60).toFixed(decimals).padStart(decimals ? 3 + decimals : 2, "0");
  if (!hours) return `${minutes}:${secondsText}`;
  return `${hours}:${String(minutes).padStart(2, "0")}:${secondsText}`;
}

export const formatSpan = ({ start, end }) => `${formatTime(start, 1)} – ${formatTime(end, 1)}`;
