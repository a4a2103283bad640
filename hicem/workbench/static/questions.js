// Examples one at a time: those that `ask` picks, the suspect, the unfamiliar, and a random audit.
import { button, count, empty, h } from "./dom.js";
import { choices, leavesUnder, move, moveDialog, newGroup } from "./edits.js";
import { cards, groupsOf, stage, strip } from "./examples.js";
import { api, childrenOf, isClass, showError, state, topOf } from "./store.js";

const TIME_TO_LOOK = 500; // ms. An answer that comes sooner was meant for the question before.
let skipped = {}; // for each queue
let audit = { labels: "", judgements: [] };
document.addEventListener("edition", () => (skipped = {}));

const beside = (card, ...controls) => h("div", { class: "beside", "data-example": card.id }, stage(card, groupsOf(card)[0]?.path), h("div", {}, controls));
const topsOf = (card) => [...new Set(groupsOf(card).filter((node) => node.positive).map(topOf))];

function afterALook(act) {
  const shownAt = performance.now();
  return (choice) => performance.now() - shownAt > TIME_TO_LOOK && Promise.resolve(act(choice)).catch(showError);
}

// An answer about a typical example spreads. One about an odd example says little of any other.
function whichKind(card, skip, spreads) {
  const [tops, { revision }] = [topsOf(card), state];
  const answer = afterALook((node) => move([card.id], { to: node.path }, revision, spreads && !isClass(node)));
  const create = (top, n) => button(tops.length > 1 ? `New group in ${top.name}` : "New group", () => newGroup([card.id], { to: top.path }, { spreads }), { key: n ? null : "n" });
  const other = state.byClass && childrenOf(null).length > 1 && button("Another class", () => moveDialog([card.id], tops, { elsewhere: true }), { key: "m" });
  const title = tops.length ? `${tops.map((top) => top.name).join(" or ")}${card.predicted ? " (predicted)" : ""}: which kind is this?` : "This has none of the concepts";
  return [title, choices(tops.flatMap(leavesUnder).filter((node) => node.positive), answer, card.groups), h("div", { class: "row" }, tops.map(create), other, skip)];
}

function whichClass(card, skip, { suggested }) {
  const [[given], likelier, { revision }] = [topsOf(card), state.byPath.get(suggested), state];
  const answer = afterALook((node) => move([card.id], { to: node.path, onlyClass: true }, revision));
  const other = childrenOf(null).length > 2 && button("Another class", () => moveDialog([card.id], [given], { elsewhere: true }), { key: "m" });
  return [`Labelled ${given.name}, but is it ${likelier.name}?`, choices([given, likelier], answer, [given.path]), h("div", { class: "row" }, other, skip)];
}

const plain = async (path) => (await api(path)).map((id) => ({ id }));
const QUEUES = {
  groups: {
    fetch: (passed) => plain(`questions?n=${passed + 20}`),
    isOpen: (card) => !card.answered,
    ask: (card, skip) => whichKind(card, skip, true),
    advice: "Each answer spreads to the examples that are like it. The outlined group is where this one is now. If you do not know, skip it.",
  },
  suspects: {
    fetch: () => api("suspects"),
    isOpen: (card) => !card.confirmed,
    ask: whichClass,
    advice: "A regression that has not seen this example prefers another class. The likeliest mistakes come first, so stop when most are right. Your own files are not changed.",
  },
  unfamiliar: {
    fetch: () => plain("unfamiliar"),
    isOpen: (card) => !card.answered,
    ask: (card, skip) => whichKind(card, skip, false),
    advice: "These are the least like any others, the strangest first. An answer moves only this example. The outlined group is where it is now.",
  },
};

// The queue is kept, so that an answer which is undone is asked again.
async function nextCard({ fetch, isOpen }, passed, memory) {
  async function firstOpen() {
    const ids = [...memory.queue.keys()].filter((id) => !passed.has(id));
    for (let at = 0; at < ids.length; at += 100) {
      const card = (await cards(ids.slice(at, at + 100))).find(isOpen);
      if (card) return card;
    }
  }
  memory.queue ??= new Map();
  const known = await firstOpen();
  if (known) return known;
  for (const entry of await fetch(passed.size)) memory.queue.set(entry.id, entry);
  return firstOpen();
}

async function queueTab(name, memory, redraw) {
  const passed = (skipped[name] ??= new Set());
  const card = await nextCard(QUEUES[name], passed, memory);
  if (!card) {
    const again = passed.size > 0 && button("Ask those that I skipped", () => (passed.clear(), redraw()));
    return ["Questions", empty("There is nothing left to ask here.", state.behind > 0 && " Retrain the model, so that it learns your answers."), again];
  }
  const skip = button("Skip", () => (passed.add(card.id), redraw()), { key: "s" });
  const [title, ...controls] = QUEUES[name].ask(card, skip, memory.queue.get(card.id));
  return [title, h("p", { class: "faint" }, QUEUES[name].advice), beside(card, controls)];
}

async function auditTab(redraw) {
  const { labels, next, sentence } = await api("audit", audit).catch((error) => {
    if (error.message.includes("skipped")) audit.judgements = []; // too many to say anything
    throw error;
  });
  if (labels !== audit.labels) audit = { labels, judgements: [] };
  const [card] = await cards(next);
  const figure = h("p", { class: "figure", role: "status" }, sentence ?? "Judge some, to learn how many labels are right.");
  const back = button("Take back the last", () => (audit.judgements.pop(), redraw()), { key: "b", disabled: !audit.judgements.length });
  if (!card) return ["You have judged every example", figure, back];
  const judge = afterALook((word) => (audit.judgements.push(word), redraw()));
  const label = groupsOf(card).map((node) => h("div", { class: "choice" }, h("b", { dir: "auto" }, node.title), strip(node, 4)));
  return [
    `Is this ${groupsOf(card).map((node) => node.title).join(" and ") || "none of the concepts"}?`,
    h("p", { class: "faint" }, "These are drawn at random, and the more you judge, the narrower the interval; a skip widens it. Nothing is saved: the audit starts again if the labels change or you reload."),
    beside(card, h("div", { class: "choices" }, label), h("div", { class: "row" }, button("Right", () => judge("right"), { key: "1" }), button("Wrong", () => judge("wrong"), { key: "2" }), button("Skip", () => judge("skip"), { key: "s" }), back), figure),
  ];
}

export async function questionsPage(parameters, memory, redraw) {
  const tabs = { groups: "Groups", suspects: state.byClass && childrenOf(null).length > 1 && "Suspects", unfamiliar: "Unfamiliar", audit: "Audit" };
  const offered = Object.keys(tabs).filter((name) => tabs[name]);
  const tab = offered.includes(parameters.get("tab")) ? parameters.get("tab") : "groups";
  const link = (name) => h("a", { href: `#/questions?tab=${name}`, "aria-current": name === tab && "page", "data-id": `tab ${name}` }, tabs[name]);
  const [title, ...content] = await (tab === "audit" ? auditTab(redraw) : queueTab(tab, memory, redraw));
  return [
    h("nav", { class: "tabs", "aria-label": "Queues" }, offered.map(link)),
    h("div", { class: "row" }, h("h1", { class: "grow", dir: "auto" }, title), tab !== "audit" && h("span", { class: "faint" }, `${count(state.answers, "answer")} so far`)),
    content,
  ];
}
