// Follows a rerun. Once it is over, its own address leads to the comparison.
import { fetchPart } from "./shared.js";

const PAUSE_MS = 300;

async function follow() {
  const progress = await fetchPart(`${location.pathname}?part=progress`).catch(() => null);
  if (!progress || "done" in progress.dataset) return location.replace(location.pathname);
  document.getElementById("progress").replaceWith(progress);
  setTimeout(follow, PAUSE_MS);
}

follow();
