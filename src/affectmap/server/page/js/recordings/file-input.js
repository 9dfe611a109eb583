// Collects `{file, path}` entries from drops and file dialogs, including whole directories.

import { sendRequest } from "../api.js";
import { $, onFilesChosen } from "../dom.js";
import { importFiles } from "./import.js";
import { toggleMicrophone } from "./microphone.js";

const toEntry = (file) => ({ file, path: file.webkitRelativePath || file.name });

/** The entries at or below a FileSystemEntry. */
async function listEntries(fileSystemEntry) {
  if (fileSystemEntry.isFile) {
    const file = await new Promise((resolve, reject) => fileSystemEntry.file(resolve, reject));
    return [{ file, path: fileSystemEntry.fullPath.replace(/^\//, "") }];
  }
  const reader = fileSystemEntry.createReader();
  const entries = [];
  while (true) {
    // Each call returns one batch of the directory, and an empty batch at its end.
    const children = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!children.length) return entries;
    for (const child of children) {
      if (!child.name.startsWith(".")) entries.push(...(await listEntries(child)));
    }
  }
}

async function listDroppedEntries(dataTransfer) {
  // The items are valid only until the first await.
  const listings = [...dataTransfer.items]
    .filter(({ kind }) => kind === "file")
    .map((item) => {
      const fileSystemEntry = item.webkitGetAsEntry();
      return fileSystemEntry?.isDirectory
        ? listEntries(fileSystemEntry)
        : [toEntry(item.getAsFile())];
    });
  return (await Promise.all(listings)).flat();
}

function initDropTarget() {
  const setDropping = (isDropping) => document.body.classList.toggle("dropping", isDropping);
  document.ondragover = (event) => {
    event.preventDefault();
    setDropping(event.dataTransfer.types.includes("Files"));
  };
  document.ondragleave = () => setDropping(false);
  document.ondrop = async (event) => {
    event.preventDefault();
    setDropping(false);
    if (event.dataTransfer.types.includes("Files")) {
      await importFiles(await listDroppedEntries(event.dataTransfer));
    }
  };
}

async function importExample() {
  const blob = await (await sendRequest("example.flac")).blob();
  await importFiles([toEntry(new File([blob], "example.flac"))]);
}

const ACTIONS = {
  "choose-files": () => $("#files").click(),
  "choose-directory": () => $("#directory").click(),
  record: toggleMicrophone,
  example: importExample,
};

export function initFileInput() {
  for (const button of document.querySelectorAll("[data-action]")) {
    button.onclick = ACTIONS[button.dataset.action];
  }
  for (const selector of ["#files", "#directory"]) {
    onFilesChosen(selector, (files) => importFiles(files.map(toEntry)));
  }
  initDropTarget();
}
