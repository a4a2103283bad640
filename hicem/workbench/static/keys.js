// Shortcuts. A button declares its own key, so a key does just what is on the screen.
import { dialog, h } from "./dom.js";

const GUIDE = [
  ["Tab", "Go from part to part. The tree and each grid are one stop"],
  ["Arrows", "Go along the tree or a grid; on the map, move the circle"],
  ["Space", "Select an example, or what is in the circle"],
  ["Shift + arrows", "Select a run"],
  ["Ctrl + A", "In a grid, select all"],
  ["Enter", "Enlarge an example"],
  ["A letter or digit", "Press the button that shows it"],
  ["Ctrl + Z", "Undo; with Shift, redo"],
  ["Escape", "Close a dialog"],
];

export function showKeys() {
  dialog("Keys", h("table", { class: "keys" }, GUIDE.map(([key, use]) => h("tr", {}, h("th", { scope: "row" }, key), h("td", {}, use)))));
}

export function onShortcut(event) {
  const box = document.querySelector("dialog[open]");
  const key = event.key.toLowerCase();
  if (event.repeat || event.altKey || event.target.matches("select, input:not([type=checkbox], [type=file])")) return;
  const steps = { z: event.shiftKey ? "redo" : "undo", y: "redo" };
  const own = [...(box ?? document).querySelectorAll("[aria-keyshortcuts]")].find((control) => control.getAttribute("aria-keyshortcuts") === key);
  const control = event.ctrlKey || event.metaKey ? !box && document.getElementById(steps[key]) : own;
  if (!control || control.closest("[inert]")) return;
  event.preventDefault();
  control.click();
}
