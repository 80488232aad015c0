// Opens at the first difference, and goes from one to the next.
import { focusAmong, isUpOrDown, nextAndPrevious, onKeys } from "./shared.js";

const first = document.getElementById("first");
if (first && !location.hash) {
  first.focus({ preventScroll: true, focusVisible: false });
  if (first.getBoundingClientRect().top > innerHeight * 0.7) first.scrollIntoView({ block: "center" });
}

const differences = [...document.querySelectorAll("[data-difference]")];
// Up and down scroll, since one difference can be taller than the window.
onKeys(nextAndPrevious((offset, event) => !isUpOrDown(event) && focusAmong(differences, offset)));
