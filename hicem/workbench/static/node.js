// One node's page: its name, what can be done to it, and its examples.
import { button, h } from "./dom.js";
import { drop, mergeDialog, rename, split } from "./edits.js";
import { groupsOf } from "./examples.js";
import { gallery, makeSelection, selectionBar } from "./gallery.js";
import { mapView } from "./map.js";
import { address, api, childrenOf, edit, isClass, query, showError, state, topOf } from "./store.js";
import { childRows, figures, shownName } from "./tree.js";

const ADVICE = {
  typical: "The examples at the heart of the group.",
  borderline: "The examples whose neighbours are most often in another group. Mistakes gather here.",
  all: "From the most typical to the least. Shift-click selects a run, and a selection can be dragged to the tree.",
  loose: "These have no group, since theirs was dropped or none was found.",
};

function heading(node, children) {
  const above = (own) => (own ? [above(state.byPath.get(own.parent)), h("a", { href: address(own.path), dir: "auto" }, shownName(own)), " › "] : []);
  const isTop = node.parent === null;
  const hasSiblings = !isTop && childrenOf(node.parent).some((other) => other !== node && other.positive === node.positive);
  const use = (name) => button(name, () => edit("rename", { path: node.path, name }).catch(showError), { class: "chip", title: `Rename it to ${name}` });
  const offers = node.suggestions.filter((name) => name !== node.name).map(use);
  const isGuess = node.suggestions.includes(node.name);
  const perhaps = offers.length > 0 && (isGuess ? " · or perhaps" : " · no name fits clearly; perhaps");
  if (isGuess) offers.push(button("Keep this name", () => edit("rename", { path: node.path, name: node.name }).catch(showError)));
  if (node.provisional && !node.suggestions.length && state.kind !== "numbers") offers.push(button("Suggest names", () => edit("name", { under: node.parent }).catch(showError), { class: "chip" }));
  return [
    h("div", { class: "row" },
      h("h1", { class: "grow" }, above(state.byPath.get(node.parent)), h("bdi", { class: node.provisional && "provisional" }, shownName(node))),
      !isClass(node) && button("Rename", () => rename(node), { key: "r" }),
      !state.scenes && (isTop || !children.length) && button("Split", () => split(node), { key: "s" }),
      hasSiblings && button("Merge", () => mergeDialog(node), { key: "j" }),
      !isClass(node) && button("Drop", () => drop([node]), { key: "d" })),
    h("div", { class: "row" }, h("span", { class: "faint" }, figures(node), perhaps), offers),
  ];
}

export async function nodePage(parameters, memory) {
  const node = state.byPath.get(parameters.get("path"));
  const children = childrenOf(node.path);
  const tabs = { groups: children.length > 0 && "Groups", typical: "Typical", borderline: "Borderline", all: "All", loose: node.loose > 0 && `In no group (${node.loose})`, map: "Map" };
  const offered = Object.keys(tabs).filter((name) => tabs[name]);
  const tab = offered.includes(parameters.get("tab")) ? parameters.get("tab") : offered[0];
  const link = (name) => h("a", { href: address(node.path, name), "aria-current": name === tab && "page", "data-id": `tab ${name}` }, tabs[name]);
  const top = [heading(node, children), h("nav", { class: "tabs", "aria-label": "Examples" }, offered.map(link))];
  if (tab === "groups") return [top, childRows(node)];

  const selection = (memory.selection ??= makeSelection());
  // In a scene, a picture's other groups are other things than the one in its crop.
  const caption = (card) => !state.scenes && groupsOf(card).filter((own) => topOf(own) === topOf(node) && own !== node).map(shownName).join(", ");
  const options = { path: node.path, selection, caption };
  const place = children.length > 0 || node.parent === null ? { to: node.path } : { to: node.parent, positive: node.positive };
  const bar = (everything) => selectionBar(selection, (rows) => rows.map(() => topOf(node)), { place, everything });
  if (tab === "map") return [top, mapView(node, memory, options), bar()];
  const { ids, columns } = await api(`examples/${tab}${query(node.path)}`);
  selection.keepOnly(new Set(ids)); // an undo, or another tab, may have taken some away
  return [top, h("p", { class: "faint" }, ADVICE[tab]), await gallery(ids, memory, { ...options, columns }), bar(ids)];
}
