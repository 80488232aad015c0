// What the other scripts share. The server renders every part; no script builds markup from a trace.

/** The element that an address answers with. Null if it leads elsewhere, such as to the sign-in page. */
export async function fetchPart(address, options = {}) {
  const response = await fetch(address, { redirect: "manual", ...options });
  if (!response.ok) return null;
  return new DOMParser().parseFromString(await response.text(), "text/html").body.firstElementChild;
}

/** Calls `handlers[key]` for a plain key press outside a field. One that returns false leaves the key alone. */
export function onKeys(handlers) {
  document.addEventListener("keydown", (event) => {
    const typing = event.target.closest?.("input, textarea, select");
    if (typing || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey && event.key.length > 1) return;
    if (handlers[event.key] && handlers[event.key](event) !== false) event.preventDefault();
  });
}

/** Handlers for `onKeys` that call `move` with 1 for the next, or -1 for the one before. */
export function nextAndPrevious(move) {
  const [next, previous] = [1, -1].map((offset) => (event) => move(offset, event));
  return { ArrowDown: next, ArrowRight: next, j: next, ArrowUp: previous, ArrowLeft: previous, k: previous };
}

export const isUpOrDown = ({ key }) => key === "ArrowUp" || key === "ArrowDown";

/** Moves the focus to the nearest of these elements after it, or before it. */
export function focusAmong(elements, offset) {
  const here = document.activeElement;
  const side = offset > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const beyond = elements.filter((each) => here.compareDocumentPosition(each) & side && !each.contains(here));
  const next = beyond.at(offset > 0 ? 0 : -1);
  next?.focus();
  return Boolean(next);
}
