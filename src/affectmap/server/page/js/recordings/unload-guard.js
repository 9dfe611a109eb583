// Makes the browser ask before it leaves the page while audio is not yet stored.

let pendingTaskCount = 0;

addEventListener("beforeunload", (event) => pendingTaskCount && event.preventDefault());

export async function guardUnload(task) {
  pendingTaskCount++;
  try {
    return await task();
  } finally {
    pendingTaskCount--;
  }
}
