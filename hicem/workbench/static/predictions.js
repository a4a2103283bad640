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

function conceptTable(found, own, correct) {
  const byPath = new Map(found.concepts.map((concept) => [concept.path, concept]));
  const isOpen = ({ path, parent, positive }) => {
    if (own.showAll || parent === null || Object.hasOwn(own.corrections, path)) return true;
    return Math.abs(byPath.get(parent).probability - !positive) > 0.05;
  };
  const row = (concept) => {
    const { path, title } = concept;
    const say = (word, value) => button(word, () => correct(withCorrection(own.corrections, byPath, path, value)), { "aria-pressed": String(own.corrections[path] === value), "aria-label": `${title}: ${word}`, "data-id": `${word} ${path}` });
    return h("tr", {},
      h("th", { scope: "row", style: { paddingLeft: `${lineage(byPath, path).length - 0.5}rem` } }, h("bdi", {}, shownName(concept)), path === found.checkNext && h("small", {}, " check next")),
      h("td", {}, h("meter", { value: concept.probability, "aria-hidden": "true" }), percent(concept.probability).padStart(5, "\u2007")),
      h("td", {}, concept.push.toLocaleString("en", { signDisplay: "exceptZero", minimumFractionDigits: 1, maximumFractionDigits: 1 })),
      h("td", {}, say("Yes", true), say("No", false)));
  };
  const header = ["Concept", "Probability", "Push", "Correct it"].map((name) => h("th", { scope: "col" }, name));
  return h("table", {}, h("thead", {}, h("tr", {}, header)), h("tbody", {}, found.concepts.filter(isOpen).map(row)));
}

async function explanation(card, memory) {
  const own = memory.explained?.id === card.id ? memory.explained : (memory.explained = { id: card.id, corrections: {} });
  const [verdict, table] = [h("div", { class: "verdict", role: "status" }), h("div")];
  const ask = (corrections) => api("explanations", { id: card.id, corrections });
  const plain = await ask({});
  async function correct(corrections) {
    const found = Object.keys(corrections).length ? await ask(corrections) : plain;
    const [[name, sure], ...others] = found.classes;
    const focused = document.activeElement.dataset.id;
    own.corrections = corrections;
    fill(verdict,
      h("h2", { dir: "auto" }, `${name}, ${percent(sure)}`),
      h("p", { dir: "auto" }, found.fine.join(", ")),
      h("p", { class: "faint", dir: "auto" }, [
        found !== plain && `Without your corrections: ${plain.classes[0][0]}.`,
        found.truth !== null && `Its label is ${found.truth}.`,
        others[0]?.[1] >= 0.005 && `Next: ${others[0][0]}, ${percent(others[0][1])}.`,
      ].filter(Boolean).join(" ")));
    const attempt = (next) => correct(next).catch(showError);
    fill(table, conceptTable(found, own, attempt),
      h("div", { class: "row" },
        button("Show every concept", () => ((own.showAll = !own.showAll), attempt(own.corrections)), { "aria-pressed": String(!!own.showAll) }),
        button("Clear corrections", () => attempt({}))),
      h("p", { class: "faint" }, found.checkNext && "“Check next” marks the concept whose true value would tell most about the class. ", "Push is how much a concept, with all below it, adds to this class's score. A correction here changes this prediction only."));
    [...table.querySelectorAll("button")].find((control) => control.dataset.id === focused)?.focus();
  }
  await correct(own.corrections).catch(() => correct({})); // a retraining may have removed a corrected concept
  const likeliest = plain.concepts.findLast((concept) => concept.title === plain.fine[0]);
  return [stage(card, likeliest?.path), verdict, table];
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
