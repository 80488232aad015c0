// Keeps the preview and the command line in step with the form.
import { fetchPart } from "./shared.js";

const form = document.querySelector("form.fork");
const PAUSE_MS = 200;
let pause;
let loading = new AbortController();
let submitted = false;

async function update() {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const body = new URLSearchParams(new FormData(form));
  const preview = await fetchPart(form.dataset.preview, { method: "POST", body, signal }).catch(() => null);
  if (!preview || signal.aborted) return;
  document.getElementById("preview").replaceWith(preview);
  const changed = preview.dataset.changedFields.split(" ");
  for (const mark of form.querySelectorAll("[data-changed]")) mark.hidden = !changed.includes(mark.dataset.changed);
}

form.addEventListener("input", () => {
  clearTimeout(pause);
  pause = setTimeout(update, PAUSE_MS);
});

form.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) form.querySelector("button.primary").click();
});
// A rerun can cost money, so a second click starts none.
form.addEventListener("submit", (event) => {
  if (submitted) event.preventDefault();
  submitted = true;
});
addEventListener("pageshow", ({ persisted }) => {
  submitted = false;
  // On going back, the browser puts the edits back. Why a rerun was just refused stays until the next edit.
  if (persisted || !form.querySelector("[data-refusal]")) update();
});
