// Steps through a timeline without loading the page again. The address always names the chosen row.
import { fetchPart, isUpOrDown, nextAndPrevious, onKeys } from "./shared.js";

const timeline = document.querySelector(".timeline");
const chosen = () => timeline.querySelector("[aria-current]");
const rowOf = (address) => [...timeline.querySelectorAll(".row")].find((row) => row.href === address);
const opening = chosen();
let loading = new AbortController();

async function show(row) {
  chosen().tabIndex = -1;
  chosen().removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  row.tabIndex = 0;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
  // Until the step has arrived, the last one is still on show. Its fork must not be the one that opens.
  document.getElementById("detail").ariaBusy = "true";
  document.querySelector("#detail [data-key=f]")?.setAttribute("href", `${row.pathname}/fork`);
  loading.abort();
  const { signal } = (loading = new AbortController());
  const detail = await fetchPart(`${row.href}?part=detail`, { signal }).catch(() => null);
  if (signal.aborted) return;
  if (!detail) return location.assign(row.href); // the whole page says what is wrong
  document.getElementById("detail").replaceWith(detail);
  if (location.href !== row.href) history.replaceState(null, "", row.href);
  for (const back of document.querySelectorAll("input[name=next]")) back.value = row.pathname;
}

function move(offset, event) {
  if (isUpOrDown(event) && event.target.closest?.("#detail")) return false; // there they scroll the step
  const row = offset > 0 ? chosen()?.nextElementSibling : chosen()?.previousElementSibling;
  if (row?.matches(".skipped")) location.assign(row.href);
  else if (row) show(row);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const row = link && rowOf(link.href);
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState(null, "", row.href);
  show(row);
});
addEventListener("popstate", () => location.hash || show(rowOf(location.href) ?? opening));

onKeys(nextAndPrevious(move));

if (opening) timeline.scrollTop = opening.offsetTop - timeline.clientHeight / 2;
