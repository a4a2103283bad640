// Building elements. A string only ever becomes a text node, so names stay text.

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// `key` is a shortcut. The label also names the button, so that it keeps the focus when a page is redrawn.
export function button(label, onclick, { key, ...attributes } = {}) {
  const own = { type: "button", onclick, "data-id": label, "aria-keyshortcuts": key, ...attributes };
  return h("button", own, label, key && h("kbd", { "aria-hidden": "true" }, key.toUpperCase()));
}

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const empty = (...content) => h("p", { class: "empty" }, content);

let fading;
export function tell(text, { error = false, lasting = error, action } = {}) {
  const box = document.getElementById("message");
  clearTimeout(fading);
  box.className = error ? "error" : action ? "offer" : "";
  fill(box, text && h("span", { dir: "auto" }, text), action, (error || action) && button("Dismiss", () => tell("")));
  if (!lasting) fading = setTimeout(() => fill(box), 4000);
}

// If `submit` throws, the dialog stays open and shows why.
export function dialog(heading, content, { submit, verb, wide = false } = {}) {
  const problem = h("p", { class: "problem", role: "alert" });
  let busy = false;
  async function attempt(work) {
    if (busy) return;
    busy = true;
    try {
      await work();
      box.close();
    } catch (error) {
      if (error.stale) box.close();
      else fill(problem, error.message);
    }
    busy = false;
  }
  const onsubmit = (event) => {
    event.preventDefault();
    if (submit) attempt(submit);
  };
  const actions = [submit && h("button", { class: "primary" }, verb), button(submit ? "Cancel" : "Close", () => box.close())];
  const body = typeof content === "function" ? content(attempt) : content;
  const form = h("form", { onsubmit }, h("h2", { dir: "auto" }, heading), body, problem, h("div", { class: "row end" }, actions));
  const box = h("dialog", { class: wide && "wide", "aria-label": heading, onclose: () => dismiss(box) }, form);
  document.body.append(box);
  box.showModal();
  box.querySelector("input:not([type=checkbox])")?.select();
  return box;
}

function dismiss(box) {
  box.remove();
  document.dispatchEvent(new Event("dialogclosed"));
}
