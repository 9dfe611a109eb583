import { ConnectionError, getJson } from "./api.js";
import { initCollectionView } from "./collection/view.js";
import { waitForServer } from "./connection.js";
import { appendNotice } from "./dom.js";
import { initChart } from "./explore/chart.js";
import { initTimelineExport } from "./explore/export.js";
import { initSegmentTable } from "./explore/segment-table.js";
import { initExploreView } from "./explore/view.js";
import { initLayout } from "./layout.js";
import { migrateRatings } from "./rating/migration.js";
import { initRatingPanel } from "./rating/panel.js";
import { initRatingView } from "./rating/view.js";
import { initFileInput } from "./recordings/file-input.js";
import { recoverMicrophoneRecordings } from "./recordings/microphone.js";
import { initProgress } from "./recordings/progress.js";
import { startQueue } from "./recordings/queue.js";
import { restoreRecordings } from "./recordings/store.js";
import { state } from "./state.js";
import { initLabels } from "./words/labels.js";
import { initLexicon } from "./words/lexicon.js";
import { initWordList } from "./words/list.js";
import { initMap } from "./words/map.js";

// A plain Error is a message for the user. Any other kind is a bug, and also reaches the console.
function reportError(event, error) {
  if (!error) return;
  appendNotice(error.message);
  if (error instanceof ConnectionError) waitForServer();
  if (error.name === "Error") event.preventDefault();
}
addEventListener("error", (event) => reportError(event, event.error));
addEventListener("unhandledrejection", (event) => reportError(event, event.reason));

state.about = await getJson("about");
initLexicon();
await restoreRecordings();
migrateRatings(); // Before the queue discards the rows of another model.
startQueue();
initFileInput();
initProgress();
initExploreView();
initChart();
initSegmentTable();
initTimelineExport();
initCollectionView();
initMap();
initWordList();
initRatingView();
initRatingPanel();
initLabels();
initLayout();
await recoverMicrophoneRecordings();
