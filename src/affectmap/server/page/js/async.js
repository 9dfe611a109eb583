// Scheduling helpers.

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Wrap `task` so that one call runs at a time, and calls made meanwhile cause one more run. */
export function coalesce(task) {
  let isRunning = false;
  let isRequested = false;
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isRequested) {
        isRequested = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}

/** Wrap `callback` so that it runs at once, and then at most once in each `intervalMs`. */
export function throttle(callback, intervalMs) {
  return coalesce(async () => {
    callback();
    await sleep(intervalMs);
  });
}
