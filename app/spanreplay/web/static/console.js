// On every page: the theme, copying, menus, filters, keys, and parts that load late or keep changing.
import { fetchPart, focusAmong, nextAndPrevious, onKeys } from "./shared.js";

const FOLLOW_MS = 500;

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  const seconds = theme === system ? 0 : 365 * 86400; // back at the system's, it follows the system again
  root.dataset.theme = theme;
  document.cookie = `spanreplay_theme=${theme}; path=/; max-age=${seconds}; samesite=lax`;
}

async function copy(button) {
  const text = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    getSelection().selectAllChildren(text); // over plain HTTP there is no clipboard
  }
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.contains(except)) menu.open = false;
  }
}

document.addEventListener("click", ({ target }) => {
  closeMenus(target);
  if (target.closest("[data-theme-switch]")) switchTheme();
  if (target.matches("[data-copy]")) copy(target);
});

document.addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape") return;
  target.closest?.(".menu")?.querySelector("summary").focus();
  closeMenus(null);
});

const filters = document.querySelector("[data-submit-on-choice]");
let pointing = false; // arrow keys change a closed list at every option that they pass
filters?.addEventListener("pointerdown", () => (pointing = true));
filters?.addEventListener("keydown", () => (pointing = false));
filters?.addEventListener("change", ({ target }) => pointing && target.matches("select") && filters.requestSubmit());
filters?.addEventListener("formdata", ({ formData }) => {
  const entries = [...formData];
  for (const [name] of entries) formData.delete(name);
  for (const [name, value] of entries) if (value) formData.append(name, value);
});

// A form that only makes an address must show that address, also after Back, when a browser puts typed values back.
addEventListener("pageshow", ({ persisted }) => {
  // On a first visit, a field can only hold what was typed while the page was loading.
  if (!persisted && performance.getEntriesByType("navigation")[0]?.type === "navigate") return;
  for (const form of document.querySelectorAll("form:not([method=post])")) setTimeout(() => form.reset());
});

/** Keeps an element up to date. Once it is done, or leads elsewhere, the page's own address says what comes next. */
async function follow(element) {
  await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
  const fresh = await fetchPart(element.dataset.follow).catch(() => element); // the service may be restarting
  if (!fresh || "done" in fresh.dataset) return location.replace(location.pathname + location.search);
  // A button that is replaced between press and release is never clicked, and one that has the focus loses it.
  const inUse = element.querySelector(":is(a, button):active, :focus-visible");
  if (inUse || fresh.isEqualNode(element)) return follow(element);
  element.replaceWith(fresh);
  follow(fresh);
}

document.querySelectorAll("[data-follow]:not([data-done])").forEach(follow);

for (const placeholder of document.querySelectorAll("[data-load]")) {
  fetchPart(placeholder.dataset.load).then((part) => part && placeholder.replaceWith(part));
}

function useShortcut({ key }) {
  const element = document.querySelector(`[data-key="${key}"]`);
  element?.focus();
  element?.click();
  return Boolean(element);
}

const rows = [...document.querySelectorAll("[data-rows] .cover")];
onKeys({ "/": useShortcut, "?": useShortcut, f: useShortcut });
onKeys(nextAndPrevious((offset) => focusAmong(rows, offset)));
