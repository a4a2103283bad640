// The tree at the side of every page, and the page that shows all of it.
import { button, count, empty, fill, h, percent } from "./dom.js";
import { dragAndDrop } from "./dragging.js";
import { drop, merge } from "./edits.js";
import { strip } from "./examples.js";
import { address, childrenOf, edit, showError, state } from "./store.js";

export const shownName = (node) => (node.positive ? node.name : `absent: ${node.name}`);
const nameOf = (node) => h("bdi", { class: `name ${node.provisional ? "provisional" : ""}` }, shownName(node));

export function figures(node) {
  const share = node.parent !== null && node.positive && `${percent(node.size / (state.byPath.get(node.parent).size || 1))} of its parent`;
  return [count(node.size, "example"), share, node.stability !== null && `stability ${node.stability.toFixed(2)}`].filter(Boolean).join(" · ");
}

export function drawTree(box, current) {
  const home = state.byPath.get(current);
  function branch(node) {
    const children = childrenOf(node.path);
    const numbers = [node.size.toLocaleString("en"), node.stability?.toFixed(2)].filter(Boolean).join(" · ");
    const own = { href: address(node.path), "data-id": `tree ${node.path}`, "aria-current": node === home && "page", title: figures(node), tabindex: -1 };
    const link = h("a", { ...own, ...dragAndDrop(node) }, nameOf(node), h("small", {}, numbers), !children.length && strip(node, 4));
    return h("li", {}, link, children.length > 0 && h("ul", {}, children.map(branch)));
  }
  fill(box, h("ul", {}, childrenOf(null).map(branch)));
  (box.querySelector("[aria-current]") ?? box.querySelector("a")).tabIndex = 0;
}

// The tree is one stop for Tab, and the arrows go along it.
export function walkTree(event) {
  const links = [...event.currentTarget.querySelectorAll("a")];
  const at = links.indexOf(event.target);
  const next = links[{ ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: links.length - 1 }[event.key]];
  if (next) event.preventDefault();
  next?.focus();
}

// A row of pictures for each child. Ticked rows can be merged or dropped.
export function childRows(parent) {
  const children = childrenOf(parent.path);
  const ticked = () => children.filter((_, n) => boxes[n].checked);
  const actions = h("div", { class: "bar", hidden: true });
  function onchange() {
    const nodes = ticked();
    actions.hidden = !nodes.length;
    fill(actions, h("span", { class: "grow" }, `${count(nodes.length, "group")} ticked`), button("Merge them", () => merge(nodes), { disabled: nodes.length < 2 }), button("Drop them", () => drop(nodes)));
  }
  const boxes = children.map((node) => h("input", { type: "checkbox", "aria-label": `Tick ${node.title}`, onchange }));
  const row = (node, n) => h("li", dragAndDrop(node), h("div", { class: "row" }, boxes[n], h("a", { href: address(node.path), draggable: "false" }, nameOf(node)), h("span", { class: "faint" }, figures(node))), stripLink(node));
  return h("div", {}, h("ul", { class: "groups" }, children.map(row)), actions);
}

const stripLink = (node) => h("a", { href: address(node.path), tabindex: -1, "aria-hidden": "true", draggable: "false" }, strip(node, 8));

export function overview() {
  const canName = state.kind !== "numbers" && state.nodes.some((node) => node.provisional && !node.suggestions.length);
  const section = (top) => {
    const heading = h("div", { class: "row" }, h("h2", {}, h("a", { href: address(top.path) }, nameOf(top))), h("span", { class: "faint" }, figures(top)));
    return h("section", {}, heading, childrenOf(top.path).length ? childRows(top) : h("div", { class: "groups" }, stripLink(top)));
  };
  return [
    h("div", { class: "row" }, h("h1", { class: "grow" }, "The tree"), canName && button("Suggest names", () => edit("name").catch(showError))),
    h("p", { class: "faint" }, `Open a group to look through it, and to ${state.scenes ? "rename or drop" : "rename, split or mend"} it. Drag a group onto its sibling to merge them. A name in italics is the model's guess. Stability, from 0 to 1, is how well a group recurs when the search is repeated.`),
    state.predicted > 0 && h("p", { class: "faint" }, `The class of ${count(state.predicted, "example")} is only predicted, and they are marked so.`),
    state.nodes.every((node) => node.parent === null) && empty(`No groups were found.${state.scenes ? "" : " Open one of these and split it, or answer some questions."}`),
    childrenOf(null).map(section),
  ];
}
