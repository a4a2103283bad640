// Which page is shown, and the parts around it.
import { button, count, empty, fill, h, tell } from "./dom.js";
import { onShortcut, showKeys } from "./keys.js";
import { drawTraining, modelPage, tellSpread } from "./model.js";
import { nodePage } from "./node.js";
import { predictionsPage } from "./predictions.js";
import { questionsPage } from "./questions.js";
import { searchPage } from "./search.js";
import { address, edit, showError, state, watch } from "./store.js";
import { drawTree, overview, walkTree } from "./tree.js";
import { drawUpdating, updatePage } from "./update.js";

const PAGES = new Map(Object.entries({ node: nodePage, questions: questionsPage, search: searchPage, predictions: predictionsPage, update: updatePage, model: modelPage }));
const main = document.querySelector("main");
const [tree, banners, training, undo, redo] = ["tree", "banners", "training", "undo", "redo"].map((id) => document.getElementById(id));
let memory = {}; // the page's own, until another is opened
let focused; // the `data-id` of the last control outside a dialog to have the focus
let turn = 0;
const heirs = new Map(); // for each path that has gone, the one whose page takes its place

function route() {
  const [, name = "", search] = location.hash.match(/^#\/(\w*)\??(.*)/) ?? [];
  return { name, parameters: new URLSearchParams(search) };
}

function restoreFocus() {
  if (document.activeElement !== document.body && !document.activeElement.closest("dialog:not([open])")) return;
  const same = [...document.querySelectorAll("[data-id]")].find((control) => control.dataset.id === focused && !control.disabled);
  (same ?? main.querySelector(".tile[tabindex='0']") ?? main).focus({ preventScroll: true });
}

async function draw({ isNew = false } = {}) {
  const { name, parameters } = route();
  const path = name === "node" ? parameters.get("path") : null;
  const own = ++turn;
  if (name === "node" && !state.byPath.has(path)) {
    const heir = heirs.get(path);
    history.replaceState(null, "", state.byPath.has(heir) ? address(heir, parameters.get("tab")) : "#/");
    return draw({ isNew: true });
  }
  if (isNew) memory = {};
  for (const link of document.querySelectorAll("[data-view]")) link.ariaCurrent = link.dataset.view === (path || !PAGES.has(name) ? "tree" : name) ? "page" : null;
  document.querySelector("[data-view=questions]").hidden = state.scenes; // an answer puts a whole example in one group
  drawTree(tree, path);
  if (isNew) tree.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  main.ariaBusy = "true";
  main.inert = true; // a key must not answer a question that is about to be replaced
  const slow = isNew && setTimeout(() => own === turn && fill(main, empty("Loading…")), 400);
  let page;
  try {
    page = await (state.updating ? updatePage : (PAGES.get(name) ?? overview))(parameters, memory, draw);
  } catch (error) {
    page = empty(error.message, " ", button("Try again", draw));
  }
  clearTimeout(slow);
  if (own !== turn) return;
  const top = isNew ? 0 : main.scrollTop;
  Object.assign(fill(main, page), { scrollTop: top, ariaBusy: "false", inert: false });
  if (document.hasFocus()) restoreFocus();
}

// A page whose node was renamed follows it, and one whose node is gone gives way to its parent's. So do those that Back leads to.
function onTree({ detail: earlier }) {
  earlier?.forEach(({ path, parent }, at) => {
    if (state.byPath.has(path)) return;
    const heir = earlier.length === state.nodes.length ? state.nodes[at].path : state.byPath.has(parent) ? parent : heirs.get(parent);
    heirs.forEach((own, gone) => own === path && heirs.set(gone, heir));
    heirs.set(path, heir);
  });
  draw();
}

function onStatus() {
  const moved = state.missing > 0 && `${count(state.missing, "picture")} cannot be found. If they have moved, stop the workbench and start it again with --image-folder and their new folder. You can still edit.`;
  const lines = [state.offline, state.failure, moved, ...(state.notes ?? [])].filter(Boolean);
  if (banners.textContent !== lines.join("")) fill(banners, lines.map((line) => h("p", { role: "alert" }, line)));
  if (!state.nodes) return;
  const [last, next] = [state.position > 0 && state.summaries[state.position], state.summaries[state.position + 1]];
  Object.assign(undo, { disabled: !last, title: last ? `Undo: ${last}` : "" });
  Object.assign(redo, { disabled: !next, title: next ? `Redo: ${next}` : "" });
  training.hidden = !!state.updating;
  drawTraining(training);
  drawUpdating();
}

// After an update a number means another example, so nothing that holds one may stay.
function onEdition() {
  memory = {};
  document.querySelectorAll("dialog").forEach((box) => box.close());
  if (document.querySelector("#message.offer")) tell("");
}

document.addEventListener("tree", onTree);
document.addEventListener("edition", onEdition);
document.addEventListener("spread", tellSpread);
document.addEventListener("status", onStatus);
document.addEventListener("moved", () => memory.selection?.clear());
document.addEventListener("dialogclosed", () => main.inert || restoreFocus());
document.addEventListener("focusin", ({ target }) => target.closest("dialog") || (focused = target.dataset.id));
document.addEventListener("keydown", onShortcut);
addEventListener("hashchange", () => document.querySelector("#message.offer") && tell(""));
addEventListener("hashchange", () => state.nodes && draw({ isNew: true }));
tree.addEventListener("keydown", walkTree);
undo.onclick = () => edit("undo").catch(showError);
redo.onclick = () => edit("redo").catch(showError);
document.getElementById("keys").onclick = showKeys;
document.getElementById("skip").onclick = () => (main.querySelector(".tile[tabindex='0']") ?? main).focus();
watch();
