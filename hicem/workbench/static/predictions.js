// The trained model's predictions, the doubtful first, and one example's explanation with corrections.
import { button, count, empty, fill, h, percent, tell } from "./dom.js";
import { cards, stage } from "./examples.js";
import { gallery } from "./gallery.js";
import { api, showError, state } from "./store.js";
import { shownName } from "./tree.js";

const lineage = (byPath, path) => (path === null ? [] : [...lineage(byPath, byPath.get(path).parent), path]);

// A new correction replaces those that it plainly contradicts.
function withCorrection(corrections, byPath, path, value) {
  const above = lineage(byPath, path);
  const stands = ([other, own]) => {
    if (other === path) return false;
    const theirs = lineage(byPath, other);
    if (!value) return !(own && theirs.includes(path));
    return above.includes(other) ? own : !(own && state.byClass);
  };
  const kept = Object.entries(corrections).filter(stands);
  return Object.fromEntries(corrections[path] === value ? Object.entries(corrections).filter(([other]) => other !== path) : [...kept, [path, value]]);
}

const headings = (...names) => h("thead", {}, h("tr", {}, names.map((name) => h("th", { scope: "col" }, name))));

function reasonTable({ reasons, reference }) {
  const signed = (push) => push.toLocaleString("en", { signDisplay: "exceptZero", minimumFractionDigits: 1, maximumFractionDigits: 1 });
  const row = ({ words, probability, push }) => h("tr", {}, h("th", { scope: "row" }, words), h("td", {}, probability !== null && percent(probability)), h("td", {}, push !== 0 && signed(push)));
  return [h("table", {}, headings("Reason", "Probability", "Push"), h("tbody", {}, reasons.map(row))), h("p", { class: "faint" }, h("small", {}, reference))];
}

// The order is that of the `plain` prediction, so that a correction does not shuffle the buttons.
function conceptTable(found, plain, own, correct) {
  const [byPath, before] = [found, plain].map(({ concepts }) => new Map(concepts.map((concept) => [concept.path, concept])));
  const tops = plain.concepts.filter(({ parent }) => parent === null).sort((a, b) => b.probability - a.probability).map(({ path }) => path);
  const rank = ({ path }) => tops.indexOf(lineage(byPath, path)[0]);
  const wanted = new Set([...Object.keys(own.corrections), found.checkNext].flatMap((path) => lineage(byPath, path)));
  const isLikely = (path, present = true) => [byPath, before].some((either) => Math.abs(either.get(path).probability - !present) > 0.05);
  const isShown = (concept) => {
    const { path, parent, positive } = concept;
    if (own.showAll || wanted.has(path)) return true;
    return parent === null ? rank(concept) < 3 || isLikely(path) : isLikely(parent, positive) && isShown(byPath.get(parent));
  };
  const row = (concept) => {
    const { path, title } = concept;
    const say = (word, value) => button(word, () => correct(withCorrection(own.corrections, byPath, path, value)), { "aria-pressed": String(own.corrections[path] === value), "aria-label": `${title}: ${word}`, "data-id": `${word} ${path}` });
    return h("tr", {},
      h("th", { scope: "row", style: { paddingLeft: `${lineage(byPath, path).length - 0.5}rem` } }, h("bdi", {}, shownName(concept)), path === found.checkNext && h("small", {}, " check next")),
      h("td", {}, h("meter", { value: concept.probability, "aria-hidden": "true" }), percent(concept.probability).padStart(5, "\u2007")),
      h("td", {}, say("Yes", true), say("No", false)));
  };
  return h("table", {}, headings("Concept", "Probability", "Is it present?"), h("tbody", {}, found.concepts.filter(isShown).sort((a, b) => rank(a) - rank(b)).map(row)));
}

async function similarExamples(similar) {
  const caption = (card) => similar.find(({ id }) => id === card.id).label;
  return h("div", { class: "similar" }, h("h3", {}, "Most similar training examples"), await gallery(similar.map(({ id }) => id), {}, { caption, label: "Similar examples" }));
}

async function explanation(card, memory) {
  const own = memory.explained?.id === card.id ? memory.explained : (memory.explained = { id: card.id, corrections: {} });
  const [verdict, reasons, table] = [h("div", { class: "verdict", role: "status" }), h("div", { class: "reasons" }), h("div")];
  const ask = (corrections) => api("explanations", { id: card.id, corrections });
  const plain = await ask({});
  async function correct(corrections) {
    const found = Object.keys(corrections).length ? await ask(corrections) : plain;
    const focused = document.activeElement.dataset.id;
    own.corrections = corrections;
    fill(verdict,
      h("p", {}, h("b", {}, found.sentence)),
      h("p", { class: "faint" }, found !== plain && `Without your corrections: ${plain.label}. `, found.truth !== null && `Its label is ${found.truth}.`));
    fill(reasons, reasonTable(found));
    const attempt = (next) => correct(next).catch(showError);
    fill(table, h("h3", {}, "Correct it"), conceptTable(found, plain, own, attempt),
      h("div", { class: "row" },
        button("Show every concept", () => ((own.showAll = !own.showAll), attempt(own.corrections)), { "aria-pressed": String(!!own.showAll) }),
        button("Clear corrections", () => attempt({}))),
      h("p", { class: "faint" }, found.checkNext && "“Check next” marks the concept whose true value would tell most about the class. ", "A correction here changes this prediction only."));
    [...table.querySelectorAll("button")].find((control) => control.dataset.id === focused)?.focus();
  }
  await correct(own.corrections).catch(() => correct({})); // a retraining may have removed a corrected concept
  return [stage(card, plain.fine), verdict, reasons, await similarExamples(plain.similar), table];
}

function uploader(show) {
  async function send(blob) {
    if (blob.size > state.uploadBytes) throw new Error(`That is over the limit of ${state.uploadBytes / 1e6} MB. Save a smaller copy.`);
    tell("Reading it…", { lasting: true });
    const { id } = await api("uploads", blob);
    await show((await cards([id]))[0]);
    tell("");
  }
  if (state.kind === "images") {
    const onchange = ({ target }) => target.files[0] && send(target.files[0]).catch(showError).finally(() => (target.value = ""));
    return h("label", { class: "row" }, `Try a picture of your own, up to ${state.uploadBytes / 1e6} MB`, h("input", { type: "file", accept: "image/*", onchange }));
  }
  const input = h("input", { type: "text", required: true, dir: "auto", "aria-label": "A text of your own", placeholder: "Try a text of your own" });
  const onsubmit = (event) => (event.preventDefault(), send(new Blob([input.value])).catch(showError));
  return h("form", { class: "row", onsubmit }, input, h("button", {}, "Predict"));
}

export async function predictionsPage(_, memory) {
  const verdicts = await api("predictions");
  const byId = new Map(verdicts.map((entry) => [entry.id, entry]));
  const tally = (verdict) => verdicts.filter((entry) => entry.verdict === verdict).length;
  const panel = h("aside", { class: "explanation", "aria-label": "Explanation" });
  async function show(card) {
    memory.chosen = card.id;
    const shown = await explanation(card, memory).catch((error) => empty(error.message));
    if (memory.chosen === card.id) fill(panel, shown);
  }
  function caption(card) {
    const { verdict, predicted, meant, sure } = byId.get(card.id);
    const mark = { wrong: `Labelled ${meant}, but: `, differs: `Taught ${meant}, but: ` }[verdict];
    return [mark && h("b", { class: verdict }, mark), `${predicted}, ${percent(sure)}`, card.heldBack && " (held back)"];
  }
  const [first] = await cards([memory.chosen ?? verdicts[0].id]).catch(() => cards([verdicts[0].id]));
  await show(first);
  const list = await gallery([...byId.keys()], memory, { caption, choose: show, label: "Predictions" });
  const summary = `Of ${count(verdicts.length, "example")}, ${tally("wrong").toLocaleString("en")} get the wrong class, and ${tally("differs").toLocaleString("en")} another group than the model was taught. Those come first, and then the least sure.`;
  return [
    h("h1", {}, "Predictions"),
    h("p", { class: "faint" }, summary, state.behind > 0 && h("b", {}, " These are from before your latest edits.")),
    state.canEncode && uploader(show),
    h("div", { class: "predictions" }, list, panel),
  ];
}
