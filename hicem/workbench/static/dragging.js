// Dragging examples onto a group or a class moves them, and dragging a group onto its sibling offers to merge the two.
import { count, h } from "./dom.js";
import { merge, move } from "./edits.js";
import { isClass, showError, state } from "./store.js";

let dragged = null;

// `what` has the `path` of a group, or some `rows`.
export function startDrag(event, what) {
  dragged = { ...what, revision: state.revision };
  event.stopPropagation();
  event.dataTransfer.effectAllowed = "move";
  event.dataTransfer.setData("application/x-hicem", "");
  if (what.rows?.length > 1) {
    const label = document.body.appendChild(h("div", { class: "drag-label" }, count(what.rows.length, "example")));
    event.dataTransfer.setDragImage(label, 0, 0);
    setTimeout(() => label.remove());
  }
}

document.addEventListener("dragend", () => (dragged = null));

function accepts(node) {
  const from = state.byPath.get(dragged?.path);
  if (dragged?.rows) return node.parent !== null || state.byClass;
  if (!from || node.parent === null) return false;
  return from.path !== node.path && from.parent === node.parent && from.positive === node.positive;
}

// The attributes that let an element stand for `node`.
export const dragAndDrop = (node) => ({
  draggable: String(node.parent !== null),
  ondragstart: (event) => startDrag(event, { path: node.path }),
  ondragover(event) {
    if (!accepts(node)) return;
    event.preventDefault();
    event.currentTarget.classList.add("target");
  },
  ondragleave: (event) => event.currentTarget.classList.remove("target"),
  ondrop(event) {
    event.preventDefault();
    event.currentTarget.classList.remove("target");
    if (!accepts(node)) return;
    if (dragged.rows) move(dragged.rows, { to: node.path, onlyClass: isClass(node) }, dragged.revision).catch(showError);
    else merge([node, state.byPath.get(dragged.path)]);
  },
});
