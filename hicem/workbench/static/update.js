// Taking in a folder or a table.
import { button, fill, h } from "./dom.js";
import { adopt, api, showError, state } from "./store.js";

let typed = "";

// Only the words and the bar change from second to second, so the button keeps the focus.
export function drawUpdating() {
  const [box, { label, turn, total }] = [document.getElementById("updating"), state.updating ?? {}];
  if (!box || !label) return;
  fill(box, h("progress", { "aria-label": label, value: total ? turn / total : null }), `${label}${total ? `: ${turn.toLocaleString("en")} of ${total.toLocaleString("en")}` : "…"}`);
}

export function updatePage() {
  const heading = h("h1", {}, "Update");
  if (state.updating) {
    const cancel = button("Cancel", () => api("updating/cancel", {}).then(adopt, showError));
    return [heading, h("p", {}, "The model is taking in the examples. The rest of the workbench waits for it."), h("p", { id: "updating", class: "row" }, h("progress")), cancel];
  }
  const { lines, failure } = state.updated;
  const problem = h("p", { class: "problem", role: "alert" }, failure);
  const input = h("input", { type: "text", value: typed, required: true, spellcheck: "false", "data-id": "path", oninput: () => (typed = input.value) });
  function onsubmit(event) {
    event.preventDefault();
    fill(problem);
    api("updating/start", { path: input.value, revision: state.revision }).then(adopt, (error) => fill(problem, error.message));
  }
  return [
    heading,
    h("p", { class: "faint" }, "A new folder or table is added. One that the model already has is taken as it is now, so what has left it is removed. Only what is new is encoded. Names and answers stay, the model is retrained, and you can undo it."),
    h("form", { class: "fields", onsubmit }, h("label", {}, "The path of a folder or a table, on the computer that runs the workbench", input), h("button", { class: "primary" }, "Take it in")),
    problem,
    lines && h("section", { role: "status" }, h("h2", {}, "What changed"), lines.map((line) => h("p", { dir: "auto" }, line))),
  ];
}
