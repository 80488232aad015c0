// Steps through a timeline without loading the page again. The address always names the chosen row.
import { fetchPart, isUpOrDown, nextAndPrevious, onKeys } from "./shared.js";

const timeline = document.querySelector(".timeline");
const chosen = () => timeline.querySelector("[aria-current]");
const rowOf = (address) => [...timeline.querySelectorAll(".row")].find((row) => row.href === address);
const opening = chosen();
const openingAddress = location.pathname + location.search;
let loading = new AbortController();

/** Chooses a row. The focus goes to it, unless `arrow` names the button of the step that was pressed, and keeps it. */
async function show(row, arrow) {
  chosen().tabIndex = -1;
  chosen().removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  row.tabIndex = 0;
  if (!arrow) row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest", container: arrow ? "nearest" : "all" });
  // Until the step has arrived, the last one is still on show. Its fork must not be the one that opens.
  document.getElementById("detail").ariaBusy = "true";
  document.querySelector("#detail [data-key=f]")?.setAttribute("href", `${row.pathname}/fork`);
  loading.abort();
  const { signal } = (loading = new AbortController());
  const detail = await fetchPart(`${row.href}?part=detail`, { signal }).catch(() => null);
  if (signal.aborted) return;
  if (!detail) return location.assign(row.href); // the whole page says what is wrong
  document.getElementById("detail").replaceWith(detail);
  if (arrow) (detail.querySelector(`a[rel=${arrow}]`) ?? row).focus({ preventScroll: true });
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
  // An arrow's own address is out of date until the step has arrived.
  const beside = { next: chosen()?.nextElementSibling, prev: chosen()?.previousElementSibling }[link?.rel];
  const row = link && rowOf((beside ?? link).href);
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState(null, "", row.href);
  show(row, link.rel);
});
addEventListener("popstate", () => {
  const address = location.pathname + location.search;
  const row = rowOf(location.origin + address) ?? (address === openingAddress && !location.search && opening);
  if (!row) location.reload();
  else if (row !== chosen()) show(row);
});

onKeys(nextAndPrevious(move));

if (opening) timeline.scrollTop = opening.offsetTop - timeline.clientHeight / 2;
