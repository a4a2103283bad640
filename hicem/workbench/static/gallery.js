// A grid of examples that loads as one scrolls, and in which one selects with the mouse or the keys.
import { button, count, empty, fill, h } from "./dom.js";
import { moveDialog, newGroup } from "./edits.js";
import { cards, content, enlarge, predictedMark } from "./examples.js";
import { startDrag } from "./dragging.js";
import { state } from "./store.js";

const PAGE = 60;

// `memory` outlives a redraw of the page. With `choose`, a click picks one example and nothing is selected.
export async function gallery(ids, memory, { columns, path, caption, choose, selection, label = "Examples" }) {
  const loaded = [];
  const grid = h("div", { class: `gallery ${state.kind}`, role: "listbox", "aria-label": label, "aria-multiselectable": String(!!selection), onkeydown });
  const end = h("div", { class: "more" });
  let anchor = (memory.cursor ??= 0);
  let loading;

  function mark() {
    [...grid.children].forEach((tile, n) => {
      tile.setAttribute("aria-selected", selection ? selection.has(ids[n]) : ids[n] === memory.chosen);
      tile.tabIndex = n === Math.min(memory.cursor, loaded.length - 1) ? 0 : -1;
    });
  }

  function activate(n, { shiftKey }) {
    memory.cursor = n;
    if (choose) choose(loaded[n], n);
    else if (!selection) enlarge(loaded, n, path);
    else if (shiftKey) selection.add(ids.slice(Math.min(anchor, n), Math.max(anchor, n) + 1));
    else selection.toggle(ids[(anchor = n)]);
    mark();
  }

  function tile(card, n) {
    const events = { onclick: (event) => activate(n, event) };
    if (selection) {
      events.ondblclick = () => enlarge(loaded, n, path);
      events.ondragstart = (event) => startDrag(event, { rows: selection.has(card.id) ? selection.ids() : [card.id] });
    }
    const own = { class: "tile", role: "option", title: card.title, "data-id": `tile ${n}`, "data-example": card.id, draggable: String(!!selection) };
    const words = caption?.(card);
    return h("div", { ...own, ...events }, content(card, "small", path), card.answered && h("span", { class: "tick", title: "You placed this" }, "✓"), words && h("span", { class: "caption", dir: "auto" }, words), predictedMark(card));
  }

  async function load(howMany) {
    const start = loaded.length;
    const more = await cards(ids.slice(start, start + howMany), columns);
    loaded.push(...more);
    grid.append(...more.map((card, n) => tile(card, start + n)));
    memory.shown = loaded.length;
    fill(end, loaded.length < ids.length && `Loading ${count(ids.length - loaded.length, "more example")}…`);
    mark();
  }

  function loadMore() {
    if (loaded.length >= ids.length) return;
    const again = () => (watcher.unobserve(end), watcher.observe(end)); // the end may still be in view
    const failed = (error) => fill(end, error.message, " ", button("Try again", loadMore));
    loading ??= load(PAGE).then(again, failed).finally(() => (loading = null));
  }

  function onkeydown(event) {
    const n = [...grid.children].indexOf(event.target);
    const width = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const to = { ArrowLeft: n - 1, ArrowRight: n + 1, ArrowUp: n - width, ArrowDown: n + width, Home: 0, End: loaded.length - 1 }[event.key];
    if (to !== undefined && !event.altKey) {
      memory.cursor = Math.max(0, Math.min(loaded.length - 1, to));
      if (!event.shiftKey) anchor = memory.cursor;
      if (choose || (event.shiftKey && selection)) activate(memory.cursor, event);
      mark();
      grid.children[memory.cursor].focus();
    } else if (event.key === " " || (event.key === "Enter" && choose)) activate(n, event);
    else if (event.key === "Enter") enlarge(loaded, n, path);
    else if (event.key === "a" && (event.ctrlKey || event.metaKey) && selection) selection.add(ids);
    else return;
    event.preventDefault();
  }

  if (!ids.length) return empty("There are no examples here.");
  const watcher = new IntersectionObserver((seen) => seen.some((entry) => entry.isIntersecting) && loadMore(), { root: document.querySelector("main"), rootMargin: "600px" });
  await load(Math.max(PAGE, memory.shown ?? 0));
  watcher.observe(end);
  selection?.listeners.set("gallery", mark);
  return h("div", {}, grid, end);
}

// Some examples, and who to tell when that changes.
export function makeSelection() {
  const chosen = new Set();
  const listeners = new Map();
  const changing = (change) => (argument) => {
    change(argument);
    listeners.forEach((listener) => listener());
  };
  return {
    listeners,
    has: (id) => chosen.has(id),
    ids: () => [...chosen],
    add: changing((ids) => ids.forEach((id) => chosen.add(id))),
    toggle: changing((id) => chosen.delete(id) || chosen.add(id)),
    keepOnly: changing((ids) => chosen.forEach((id) => ids.has(id) || chosen.delete(id))),
    clear: changing(() => chosen.clear()),
  };
}

// What can be done with a selection. `topsOf` gives the top-level nodes of some rows, and `place` is that of a new group.
export function selectionBar(selection, topsOf, { place, everything } = {}) {
  const withRows = (act) => () => act(selection.ids(), topsOf(selection.ids()));
  const actions = [
    !state.scenes && button("Move to", withRows(moveDialog), { key: "m" }),
    !state.scenes && button("New group", withRows((rows, tops) => newGroup(rows, place, { tops })), { key: "n" }),
    button("More like this", withRows((detail) => document.dispatchEvent(new CustomEvent("like", { detail }))), { key: "l" }),
    button("Clear", selection.clear, { key: "c" }),
  ].filter(Boolean);
  const summary = h("span", { class: "grow", role: "status" });
  function update() {
    const n = selection.ids().length;
    actions.forEach((action) => (action.disabled = !n));
    fill(summary, n ? `${count(n, "example")} selected` : "Click to select; double-click to enlarge.");
  }
  selection.listeners.set("bar", update);
  update();
  const resize = () => smaller.setAttribute("aria-pressed", document.body.classList.toggle("dense"));
  const smaller = button("Smaller", resize, { key: "-", "aria-pressed": String(document.body.classList.contains("dense")) });
  return h("div", { class: "bar" }, summary, state.kind === "images" && smaller, everything && button("Select all", () => selection.add(everything)), actions);
}
