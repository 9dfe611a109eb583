// Stores the microphone's blocks as they come from the audio thread, however busy the page is.
// Blocks that arrive during a write share the next transaction, so no backlog can grow.

import { microphoneBlockStore } from "../storage.js";

onmessage = ({ data: { name, rate, port } }) => {
  const pendingBlocks = [];
  let lastWrite = Promise.resolve();
  const writePendingBlocks = () =>
    pendingBlocks.length &&
    microphoneBlockStore
      .putAll(pendingBlocks.splice(0))
      .catch((error) => postMessage({ error: error.message }));

  port.onmessage = ({ data: block }) => {
    if (block) pendingBlocks.push({ name, rate, block });
    lastWrite = lastWrite.then(
      block ? writePendingBlocks : () => postMessage({ isFinished: true }),
    );
  };
};

postMessage({ isReady: true });
