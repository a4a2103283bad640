// The dialogs that make edits. Each keeps the revision at which it was opened.
import { button, count, dialog, fill, h } from "./dom.js";
import { strip } from "./examples.js";
import { api, childrenOf, edit, query, state } from "./store.js";

const KEYS = [..."1234567890abcdefgijlopqrtuvwxy"]; // H, K, M, N, S and Z have other uses

let refused; // a name that was typed for an edit that came too late
addEventListener("hashchange", () => (refused = null)); // it was not meant for another page's group

function editDialog(heading, content, verb, perform, input) {
  const { revision } = state;
  if (refused?.verb === verb) input.value = refused.name;
  refused = null;
  const submit = () =>
    perform(revision).catch((error) => {
      if (error.stale && input) refused = { verb, name: input.value };
      throw error;
    });
  dialog(heading, content, { verb, submit });
}

function nameField(value, offers = []) {
  const input = h("input", { type: "text", value, required: true, maxlength: 100, dir: "auto", autocomplete: "off" });
  const use = (name) => () => ((input.value = name), input.focus());
  const chips = [...new Set(offers)].map((name) => button(name, use(name), { class: "chip" }));
  return [input, [h("label", {}, "Name", input), h("div", { class: "row" }, chips)]];
}

export function rename(node) {
  const [input, field] = nameField(node.name, node.suggestions);
  editDialog(`Rename ${node.title}`, field, "Rename", (revision) => edit("rename", { path: node.path, name: input.value }, revision), input);
}

export function split(node) {
  const isTop = node.parent === null;
  const own = childrenOf(node.path).filter((child) => child.positive).length;
  const input = h("input", { type: "number", min: isTop ? 1 : 2, max: node.size, value: Math.max(2, own + 1), required: true });
  const most = Math.min(node.size, Math.max(12, 3 * own));
  const slider = h("input", { type: "range", min: input.min, max: most, value: input.value, "aria-label": "From coarser to finer" });
  const groups = h("ul", { class: "groups cut", "aria-label": "The groups that this would make" });
  const row = (group) => h("li", {}, h("span", { class: "faint" }, count(group.size, "example")), strip(group, 8));
  let asked; // one request at a time, so that a drag does not queue every count that it passes
  async function preview() {
    if (asked || !input.validity.valid) return;
    asked = input.value;
    const problem = (error) => h("li", { class: "faint" }, error.message);
    fill(groups, await api(`cut${query(node.path)}&n=${Number(asked)}`).then((cut) => cut.map(row), problem));
    const isLatest = asked === input.value;
    asked = null;
    if (!isLatest) preview();
  }
  slider.addEventListener("input", () => ((input.value = slider.value), preview()));
  input.addEventListener("input", () => ((slider.value = input.value), preview()));
  preview();
  const effect = isTop ? "Its groups are found afresh. Your names and answers are kept where they fit, and 1 removes the groups." : "The new groups stand beside it.";
  const fields = [h("label", {}, "How many groups?", input), h("div", { class: "row" }, "Coarser", slider, "Finer"), groups, h("p", { class: "faint" }, effect)];
  editDialog(`Split ${node.title}`, fields, "Split", (revision) => edit("split", { path: node.path, n: Number(input.value) }, revision));
}

export function merge(nodes) {
  const named = nodes.find((node) => !node.provisional) ?? nodes[0];
  const [input, field] = nameField(named.name, nodes.flatMap((node) => [node.name, ...node.suggestions.slice(0, 3)]));
  const shown = nodes.map((node) => h("div", { class: "choice" }, h("b", { dir: "auto" }, node.name), strip(node, 4)));
  const paths = nodes.map((node) => node.path);
  editDialog(`Merge ${count(nodes.length, "group")}`, [h("div", { class: "choices" }, shown), field], "Merge", (revision) => edit("merge", { paths, name: input.value }, revision), input);
}

export function drop(nodes) {
  const text = h("p", {}, `Its ${count(nodes.reduce((sum, node) => sum + node.size, 0), "example")} stay in the data, without this label. You can undo it.`);
  const paths = nodes.map((node) => node.path);
  editDialog(`Drop ${nodes.map((node) => node.title).join(" and ")}`, text, "Drop", (revision) => edit("drop", { paths }, revision));
}

export async function move(rows, destination, revision, spreads = false) {
  await edit(spreads ? "answer" : "move", { rows, ...destination }, revision);
  document.dispatchEvent(new Event("moved"));
}

// A button for each of `nodes`, with a key.
export function choices(nodes, pick, current = []) {
  const choice = (node, n) => {
    const label = state.byClass && node.parent !== null ? node.title.slice(node.title.indexOf(" › ") + 3) : node.title;
    const own = button(label, () => pick(node), { key: KEYS[n], class: "choice", "aria-current": current.includes(node.path) && "true" });
    own.append(strip(node, 4));
    return own;
  };
  return h("div", { class: "choices" }, nodes.map(choice));
}

export const leavesUnder = (node) => (childrenOf(node.path).length ? childrenOf(node.path).flatMap(leavesUnder) : [node]);

function spreadOption(checked) {
  const box = h("input", { type: "checkbox", checked });
  return [box, h("label", { class: "row" }, box, "Bring along the examples that are alike")];
}

// A list of the classes, which starts at the commonest of `tops`, or with `elsewhere` at another.
function classField(tops, onchange, elsewhere = false) {
  const all = childrenOf(null);
  const held = (node) => tops.filter((top) => top.path === node.path).length;
  const first = all.toSorted((a, b) => (held(b) - held(a)) * (elsewhere ? -1 : 1))[0];
  const list = h("select", { onchange: changed, autofocus: elsewhere }, all.map((node) => h("option", { selected: node === first }, node.name)));
  const note = h("span", { class: "behind", role: "status" });
  function changed() {
    const top = all[list.selectedIndex];
    const leaving = state.byClass ? tops.length - held(top) : 0;
    fill(note, leaving > 0 && `This changes the class of ${count(leaving, "example")}.`);
    onchange(top);
  }
  changed();
  return all.length > 1 && h("div", { class: "row" }, h("label", { class: "row" }, state.byClass ? "Class" : "Concept", list), note);
}

// `tops` holds the top-level node of each of the `rows`.
export function moveDialog(rows, tops, { elsewhere = false } = {}) {
  const { revision } = state;
  const [spread, option] = spreadOption(false);
  const targets = h("div");
  function content(attempt) {
    const pick = (node) => attempt(() => move(rows, { to: node.path, keep: true }, revision, spread.checked));
    return [classField(tops, (top) => fill(targets, choices(leavesUnder(top), pick)), elsewhere), targets, option];
  }
  const box = dialog(`Move ${count(rows.length, "example")} to`, content, { wide: true });
  if (!elsewhere) box.querySelector(".choice").focus(); // in the list, a letter would pick a class
}

// `place` is where the group goes: {to: its parent's path, positive}; without one, the person picks among the classes.
// An answer spreads, and may replace a guessed group. A selection was picked out of its group, so that group stays.
export function newGroup(rows, place, { spreads = false, tops } = {}) {
  const [input, field] = nameField("");
  const [spread, option] = spreadOption(spreads);
  const heading = place ? `New group in ${state.byPath.get(place.to).title}` : "New group";
  const parent = !place && classField(tops, (top) => (place = { to: top.path }));
  const create = (revision) => move(rows, { ...place, name: input.value, keep: !spreads }, revision, spread.checked);
  editDialog(heading, [field, parent, option], "Create", create, input);
}

export function mergeDialog(node) {
  const siblings = childrenOf(node.parent).filter((other) => other !== node && other.positive === node.positive);
  const box = dialog(`Merge ${node.title} with`, choices(siblings, (other) => (box.close(), merge([node, other]))), { wide: true });
}
