// The server's state, and the requests that change it.
import { tell } from "./dom.js";

export const state = {};
const announce = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));
const UNREACHABLE = "The workbench cannot be reached. If it has stopped, start it again and open the address that it prints.";

export async function request(path, body) {
  const isRaw = body instanceof Blob;
  const options = { method: "POST", body: isRaw ? body : JSON.stringify(body) };
  if (!isRaw) options.headers = { "Content-Type": "application/json" };
  const response = await fetch(path, body === undefined ? {} : options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  throw Object.assign(new Error((await response.json()).error), { stale: response.status === 409 });
}

export const api = async (path, body) => (await request(`api/${path}`, body)).json();
export const query = (path) => `?${new URLSearchParams({ path })}`;
export const childrenOf = (path) => state.nodes.filter((node) => node.parent === path);
export const topOf = (node) => (node.parent === null ? node : topOf(state.byPath.get(node.parent)));
export const isClass = (node) => state.byClass && node.parent === null;
export const address = (path, tab) => `#/node${query(path)}${tab ? `&tab=${tab}` : ""}`;

export function adopt(next) {
  if (next.version < state.version) return; // a slow answer, overtaken by a later one
  const changed = next.version !== state.version || !next.updating !== !state.updating || JSON.stringify(next.updated) !== JSON.stringify(state.updated);
  const renumbered = next.edition && state.edition && next.edition !== state.edition;
  const earlier = state.nodes;
  if (document.getElementById("message").textContent.startsWith(UNREACHABLE)) tell("");
  Object.assign(state, next, { offline: null });
  if (next.nodes) state.byPath = new Map(next.nodes.map((node) => [node.path, node]));
  announce("status");
  if (renumbered) announce("edition");
  if (changed || renumbered) announce("tree", earlier);
}

let editing = false;

// `revision` is that of the tree which the person was looking at when they began the edit.
export async function edit(action, details = {}, revision = state.revision) {
  if (editing) throw new Error("The last edit is still being made. Try again in a moment.");
  editing = true;
  document.body.classList.add("busy");
  tell("Working…", { lasting: true });
  try {
    const undone = state.summaries[state.position];
    const next = await api("edits", { action, revision, ...details });
    const done = { undo: `Undone: ${undone}`, redo: `Redone: ${next.summaries[next.position]}` }[action];
    tell(next.revision === revision ? "That changed nothing." : (done ?? `Saved: ${next.summaries[next.position]}`));
    adopt(next);
    if (next.moved.length) announce("spread", next.moved);
  } catch (error) {
    tell(error.stale ? error.message : "", { error: error.stale });
    if (error.stale) adopt(await api("state"));
    throw error;
  } finally {
    editing = false;
    document.body.classList.remove("busy");
  }
}

export const showError = (error) => tell(error.message, { error: true });

export async function watch() {
  try {
    const status = state.nodes && (await api("status"));
    const isCurrent = status && status.version === state.version;
    if (!editing) adopt(isCurrent ? status : await api("state"));
  } catch (error) {
    state.offline = error.message;
    announce("status");
  }
  setTimeout(watch, 1000);
}
