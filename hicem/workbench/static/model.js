// Retraining, what it changed, exports and the history.
import { button, count, dialog, empty, fill, h, percent, tell } from "./dom.js";
import { gallery } from "./gallery.js";
import { adopt, api, edit, showError, state } from "./store.js";

const MEASURES = {
  held_back: "Accuracy on the held-back examples",
  accuracy: "Accuracy",
  corrected: "Accuracy with every concept corrected",
  fine: "Fine labels that agree with its tree",
};

// The second click of a double click would land on the button that has taken the first one's place.
const retraining = (action) => ({ detail }) => detail < 2 && api(`retraining/${action}`, {}).then(adopt, showError);

// Only the words and the bar change from second to second, so the button keeps the focus.
export function drawTraining(box) {
  const { progress, behind, report } = state;
  const stage = progress ? "running" : behind ? `behind ${behind}` : `current ${!!report}`;
  if (box.dataset.stage !== stage) {
    const hadFocus = box.contains(document.activeElement);
    box.dataset.stage = stage;
    if (progress) fill(box, h("span", {}, "Retraining"), h("small", { "aria-live": "off" }), h("progress", { "aria-label": "This round" }), button("Cancel", retraining("cancel")));
    else if (behind) fill(box, h("span", { class: "behind" }, `The model is ${count(behind, "edit")} behind`), button("Retrain", retraining("start"), { class: "primary" }));
    else fill(box, h("span", { class: "faint" }, "The model is up to date"), report && h("a", { href: "#/model" }, "What changed"));
    if (hadFocus) box.querySelector("button, a")?.focus();
  }
  if (progress?.round) {
    fill(box.querySelector("small"), `round ${progress.round} of 4 to 6`);
    box.querySelector("progress").value = progress.epoch / progress.epochs;
  }
}

function movedExamples(move) {
  const ontoggle = async () => {
    if (details.open && details.children.length === 1) details.append(await gallery(move.examples, {}, {}).catch((error) => empty(error.message)));
  };
  const details = h("details", { ontoggle }, h("summary", {}, `${move.examples.length.toLocaleString("en")} from `, h("bdi", {}, move.from), " to ", h("bdi", {}, move.to)));
  return details;
}

// What an answer moved beside the examples that it was given for.
export function tellSpread({ detail: moved }) {
  const total = new Set(moved.flatMap((move) => move.examples)).size;
  const sources = [...new Set(moved.map((move) => move.from + (move.gone ? " (now gone)" : "")))];
  const show = () => {
    const box = dialog("What the answer moved", moved.map(movedExamples), { wide: true });
    box.querySelector("details").open = true;
  };
  tell(`Saved. It also moved ${count(total, "example")}, out of ${sources.join(", ")}.`, { lasting: true, action: button("Show them", show) });
}

function changes({ rows, set_aside, before, after, moved }) {
  const cell = (score) => h("td", {}, score === undefined ? "–" : percent(score, 1));
  const row = (name) => h("tr", {}, h("th", { scope: "row" }, MEASURES[name]), cell(before[name]), cell(after[name]));
  const header = h("tr", {}, h("td"), ["Before", "After"].map((name) => h("th", { scope: "col" }, name)));
  const basis = set_aside ? `${count(rows, "example")} set aside from training, which also chose the weights` : "the training examples, since too few could be set aside, so they flatter";
  const total = new Set(moved.flatMap((move) => move.examples)).size;
  return [
    h("table", {}, h("thead", {}, header), h("tbody", {}, Object.keys(MEASURES).filter((name) => name in after).map(row))),
    h("p", { class: "faint" }, `Accuracy is of the class. ${"held_back" in after ? "The last three" : "These"} are measured on ${basis}.`),
    h("h3", {}, total ? `The model puts ${count(total, "example")} elsewhere` : "No example has moved"),
    moved.map(movedExamples),
  ];
}

function exportRow(name, label, description, disabled = false) {
  async function download() {
    tell("Preparing the file…", { lasting: true });
    await api(`exports/${name}`, {});
    h("a", { href: `api/exports/${name}`, download: name }).click();
    tell(`Your browser is saving ${name}.`);
  }
  return h("div", { class: "export" }, button(label, () => download().catch(showError), { disabled }), h("span", { class: "faint" }, description));
}

export function modelPage() {
  const { behind, position, report, summaries } = state;
  const step = (summary, n) => h("li", { class: n > position && "undone", "aria-current": n === position && "step", dir: "auto" }, summary, n > position && " (undone)");
  return [
    h("h1", {}, "Model and export"),
    h("section", {}, h("h2", {}, "Export"),
      exportRow("labels.csv", "Labels as a table", "A CSV file with each example's class and fine label."),
      exportRow("folders.zip", "Labels as folders", "A zip file with a folder for each group."),
      exportRow("model.zip", "The model", behind ? "Retrain first, so that it has your edits." : "To predict with and review. Of your examples it holds only the prototypes: a few of each group.", behind > 0),
      exportRow("project.zip", "Everything", "To go on editing elsewhere: the model with every example's text or file name, their features and the history.")),
    h("section", {}, h("h2", {}, "What the last retraining changed"), report ? changes(report) : empty("There is nothing to compare yet. Edit the tree, and then press Retrain at the top.")),
    h("section", {}, h("h2", {}, "History"),
      button("Go back to the first fit", () => edit("restore").catch(showError), { disabled: position === 0 }),
      h("ol", { reversed: true }, summaries.map(step).reverse())),
  ];
}
