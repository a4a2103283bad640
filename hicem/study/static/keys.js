// The next question can arrive between the halves of a double tap, or under a held key. So the answers
// stay locked until the question, with its image, has been in view for a moment in which nothing was pressed.
const QUIET_MS = 600;
const buttons = () => document.querySelectorAll(".answers button");
let locked = true, shown = false, timer;

function setLocked(value) {
  locked = value;
  for (const button of buttons()) button.setAttribute("aria-disabled", value);
}

function waitForQuiet() {
  clearTimeout(timer);
  setLocked(true);
  if (shown) timer = setTimeout(setLocked, QUIET_MS, false);
}

addEventListener("DOMContentLoaded", () => {
  document.getElementById("loading")?.removeAttribute("hidden");
  waitForQuiet();
});
addEventListener("load", () => {
  document.getElementById("loading")?.remove();
  const image = document.querySelector("img");
  shown = !image || image.naturalWidth > 0;
  if (!shown) {
    image.remove();
    document.getElementById("no-image").hidden = false;
  }
  waitForQuiet();
});

addEventListener("click", (event) => {
  if (locked && event.target.closest(".answers")) {
    event.preventDefault();
    waitForQuiet();
  }
});

// Number keys answer, and mean the same in both kinds of question.
addEventListener("keydown", (event) => {
  if (event.repeat || event.altKey || event.ctrlKey || event.metaKey) return;
  for (const button of buttons()) {
    if (button.getAttribute("aria-keyshortcuts") === event.key) button.click();
  }
});
