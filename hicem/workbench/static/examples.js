// How one example looks: in a strip, on a tile, and at full size.
import { button, dialog, empty, fill, h } from "./dom.js";
import { api, query, request, state } from "./store.js";

export const cards = (ids, columns = []) => api("cards", { ids, columns });
export const groupsOf = (card) => card.groups.map((path) => state.byPath.get(path)).filter(Boolean);
export const predictedMark = (card) => card.predicted && h("small", { class: "mark", title: "No class was given for this example" }, "class predicted");
const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });

// In scenes, a `path` asks for a crop of where that concept is. An edit may change what the path means.
function picture(id, size, alt = "", path = null) {
  const crop = state.scenes && path ? `&path=${encodeURIComponent(path)}&revision=${state.revision}` : "";
  const onerror = ({ target }) => target.replaceWith(h("span", { class: "missing", title: "No picture" }, "?"));
  return h("img", { loading: "lazy", draggable: "false", alt, onerror, src: `pictures/${size}/${id}?edition=${state.edition}${crop}` });
}

export function strip(node, most) {
  if (state.kind === "images") return h("span", { class: "strip" }, node.strip.slice(0, most).map((id) => picture(id, "small", "", node.path)));
  return h("span", { class: "sayings" }, node.sayings.slice(0, most > 4 ? 3 : 1).map((text) => h("span", { dir: "auto" }, text)));
}

export function content(card, size = "small", path = null) {
  if (state.kind === "images") return picture(card.id, size, card.title, path);
  if (state.kind === "texts") return h("p", { class: "text", dir: "auto" }, card.text);
  const cell = ([name, value]) => h("div", {}, h("dt", { title: name }, name), h("dd", {}, figure(value)));
  return h("dl", {}, h("div", {}, h("dt", {}, card.heldBack ? "Held back" : "Example"), h("dd", {}, card.title)), card.cells.map(cell));
}

// A large example. If it is a picture, a button swaps it for the heat map of the concept at `path`.
export function stage(card, path) {
  const shown = h("div", { class: `stage ${state.kind}` }, content(card, "large"));
  async function toggle() {
    const lit = control.getAttribute("aria-pressed") !== "true";
    control.setAttribute("aria-pressed", lit);
    fill(shown, lit ? empty("Working out where the model looks…") : content(card, "large"));
    const heat = lit && (await heatMap(card.id, path));
    if (heat && control.getAttribute("aria-pressed") === "true") fill(shown, heat);
  }
  const control = button("Heat map", toggle, { key: "h", "aria-pressed": "false" });
  const caption = h("figcaption", { class: "row" }, h("span", { class: "faint grow", dir: "auto" }, card.title), predictedMark(card));
  if (state.kind === "images" && state.canEncode && path) caption.append(control);
  return h("figure", {}, shown, caption);
}

async function heatMap(id, path) {
  try {
    const src = URL.createObjectURL(await (await request(`pictures/heat/${id}${query(path)}`)).blob());
    return h("img", { src, alt: "The picture, lit where the model sees this group", onload: () => URL.revokeObjectURL(src) });
  } catch (error) {
    return empty(error.message);
  }
}

// `path` is the node whose page this is, if any.
export function enlarge(all, position, path) {
  const place = h("div");
  function show(next) {
    position = (next + all.length) % all.length;
    const groups = groupsOf(all[position]);
    const own = groups.find((node) => !path || `${node.path}/`.startsWith(`${path}/`))?.path ?? path;
    fill(place, stage(all[position], own), h("p", { dir: "auto" }, groups.map((node) => node.title).join(", ")));
  }
  show(position);
  const steps = h("div", { class: "row" }, button("Previous", () => show(position - 1)), button("Next", () => show(position + 1), { autofocus: true }));
  const box = dialog("A closer look", [place, steps], { wide: true });
  box.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") show(position + (key === "ArrowLeft" ? -1 : 1));
  });
}
