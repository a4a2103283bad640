// The examples that fit a typed phrase, or that are like some chosen ones.
import { button, count, empty, h } from "./dom.js";
import { cards, groupsOf } from "./examples.js";
import { gallery, makeSelection, selectionBar } from "./gallery.js";
import { api, state, topOf } from "./store.js";

let like = []; // too many for an address
let searches = 0;
document.addEventListener("edition", () => (like = []));
document.addEventListener("like", ({ detail }) => ((like = detail), (location.hash = `#/search?like=${++searches}`)));

function searchForm(phrase) {
  const own = { type: "text", value: phrase, required: true, dir: "auto", "aria-label": "A phrase", "data-id": "phrase", placeholder: "Describe what you are looking for" };
  const input = h("input", own);
  const onsubmit = (event) => (event.preventDefault(), (location.hash = `#/search?${new URLSearchParams({ phrase: input.value.trim() })}`));
  return h("form", { class: "row", role: "search", onsubmit }, input, h("button", {}, "Search"));
}

export async function searchPage(parameters, memory, redraw) {
  const phrase = parameters.get("phrase") ?? "";
  const top = [h("h1", {}, "Search"), state.wordless ? h("p", {}, state.wordless) : searchForm(phrase)];
  if (!phrase && !(like.length && parameters.get("like") === String(searches))) {
    return [top, empty(state.wordless ? "You can still" : "Or", " select examples in any group, and press “More like this”.")];
  }
  try {
    // No edit changes the order, so a phrase is encoded only once.
    memory.ids ??= await api("search", { phrase, like });
  } catch (error) {
    return [top, empty(error.message, " ", button("Try again", redraw))];
  }
  const selection = (memory.selection ??= makeSelection());
  const caption = (card) => groupsOf(card).map((node) => node.title).join(", ");
  const tops = new Map((await cards(memory.ids)).map((card) => [card.id, groupsOf(card).filter((node) => node.positive).map(topOf)]));
  const advice = phrase ? "The training examples that fit it best, in order. Some are shown even if none fits." : `What you chose (${count(like.length, "example")}), and then the most alike.`;
  return [top, h("p", { class: "faint" }, advice), await gallery(memory.ids, memory, { selection, caption }), selectionBar(selection, (rows) => rows.flatMap((row) => tops.get(row)))];
}
