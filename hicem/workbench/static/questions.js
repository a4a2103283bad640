// The examples that `ask` picks, one at a time.
import { button, count, empty, h } from "./dom.js";
import { choices, leavesUnder, move, newGroup } from "./edits.js";
import { cards, groupsOf, stage } from "./examples.js";
import { api, showError, state, topOf } from "./store.js";

const skipped = new Set();
const TIME_TO_LOOK = 500; // ms. An answer that comes sooner was meant for the question before.

// The queue is kept, so that an answer which is undone is asked again.
async function nextCard(memory) {
  const firstOpen = async () => (await cards(memory.queue.filter((id) => !skipped.has(id)))).find((card) => !card.answered);
  memory.queue ??= [];
  const known = await firstOpen();
  if (known) return known;
  memory.queue = [...new Set([...memory.queue, ...(await api(`questions?n=${skipped.size + 20}`))])];
  return firstOpen();
}

export async function questionsPage(_, memory, redraw) {
  const card = await nextCard(memory);
  const heading = (text) => h("div", { class: "row" }, h("h1", { class: "grow", dir: "auto" }, text), h("span", { class: "faint" }, `${count(state.answers, "answer")} so far`));
  if (!card) {
    const again = skipped.size > 0 && button("Ask those that I skipped", () => (skipped.clear(), redraw()));
    return [heading("Questions"), empty("There is nothing left to ask. Retrain the model, so that it learns your answers."), again];
  }
  const groups = groupsOf(card).filter((node) => node.positive);
  const tops = [...new Set(groups.map(topOf))];
  const { revision } = state;
  const shownAt = performance.now();
  const answer = (node) => performance.now() - shownAt > TIME_TO_LOOK && move([card.id], { to: node.path }, revision, true).catch(showError);
  const create = (top, n) => button(tops.length > 1 ? `New group in ${top.name}` : "New group", () => newGroup([card.id], { to: top.path }, { spreads: true }), { key: n ? null : "n" });
  const skip = button("Skip", () => (skipped.add(card.id), redraw()), { key: "s" });
  return [
    heading(`${tops.map((top) => top.name).join(" or ")}: which kind is this?`),
    h("p", { class: "faint" }, "Each answer spreads to the examples that are like it. The outlined group is where this one is now. If you do not know, skip it."),
    h("div", { class: "beside", "data-example": card.id },
      stage(card, groups[0]?.path),
      h("div", {}, choices(tops.flatMap(leavesUnder).filter((node) => node.positive), answer, card.groups), h("div", { class: "row" }, tops.map(create), skip))),
  ];
}
