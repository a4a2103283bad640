// A parent's examples as dots, coloured by child. A loop drawn around some selects them.
import { button, empty, fill, h } from "./dom.js";
import { gallery } from "./gallery.js";
import { api, query, state } from "./store.js";
import { shownName } from "./tree.js";

const SIDE = 1200, MARGIN = 30, BRUSH = 0.04, STEP = 0.025;
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f3fbf", "#a6a61c", "#8c564b", "#e0457b"];
const colour = (n) => COLOURS[n] ?? `hsl(${n * 137} 55% 50%)`;
const pixel = (share) => MARGIN + share * (SIDE - 2 * MARGIN);

function scatter(dots, memory, selection, showSelected) {
  const canvas = h("canvas", { width: SIDE, height: SIDE, tabindex: 0, role: "application", "data-id": "map", "aria-label": "Map. The arrows move a circle, and Space selects what is in it." });
  const pen = canvas.getContext("2d");
  const brush = (memory.brush ??= [0.5, 0.5]);
  let loop = null, byKeys = false;

  const outline = () => loop.reduce((path, [x, y]) => (path.lineTo(pixel(x), pixel(y)), path), new Path2D());
  function circle(x, y, radius) {
    pen.beginPath();
    pen.arc(pixel(x), pixel(y), radius, 0, 2 * Math.PI);
  }
  function draw() {
    pen.clearRect(0, 0, SIDE, SIDE);
    Object.assign(pen, { lineWidth: 3, strokeStyle: getComputedStyle(document.body).color });
    for (const { id, x, y, tint } of dots) {
      circle(x, y, dots.length > 1500 ? 5 : 9);
      pen.fillStyle = tint;
      pen.fill();
      if (selection.has(id)) pen.stroke();
    }
    if (loop) pen.stroke(outline());
    if (byKeys) circle(...brush, BRUSH * (SIDE - 2 * MARGIN)), pen.stroke();
  }
  function take(isInside, isAdded) {
    if (!isAdded) selection.clear();
    selection.add(dots.filter(isInside).map((dot) => dot.id));
    showSelected();
  }
  const near = ([x, y], radius) => (dot) => Math.hypot(dot.x - x, dot.y - y) <= radius;
  const at = (event) => [event.offsetX, event.offsetY].map((offset) => ((offset / canvas.clientWidth) * SIDE - MARGIN) / (SIDE - 2 * MARGIN));

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    [loop, byKeys] = [[at(event)], false];
  };
  canvas.onpointermove = (event) => loop && (loop.push(at(event)), draw());
  canvas.onpointerup = ({ shiftKey }) => {
    if (!loop) return;
    const [path, isClicked] = [outline(), near(loop[0], BRUSH / 2)];
    const isClick = loop.every(([x, y]) => isClicked({ x, y }));
    loop = null;
    take(isClick ? isClicked : (dot) => pen.isPointInPath(path, pixel(dot.x), pixel(dot.y)), shiftKey);
  };
  canvas.onkeydown = (event) => {
    const [axis, sign] = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [1, -1], ArrowDown: [1, 1] }[event.key] ?? [];
    if (sign) brush[axis] = Math.max(0, Math.min(1, brush[axis] + sign * STEP));
    else if (event.key === " ") take(near(brush, BRUSH), true);
    else return;
    event.preventDefault();
    byKeys = true;
    draw();
  };
  selection.listeners.set("map", draw);
  draw();
  return canvas;
}

function drawn(points, memory, options) {
  const { selection } = options;
  const present = new Set(points.map((point) => point[3]));
  const groups = state.nodes.filter((node) => present.has(node.path));
  const tints = new Map(groups.map((node, n) => [node.path, colour(n)]));
  const dots = points.map(([id, x, y, path]) => ({ id, x, y, path, tint: tints.get(path) ?? "#999" }));
  const chosen = h("div");
  let turn = 0;
  async function showSelected() {
    const [ids, own] = [selection.ids(), ++turn];
    const shown = ids.length ? await gallery(ids, {}, options).catch((error) => empty(error.message)) : empty("Draw a loop around some dots to see their examples. With Shift, a loop adds to the last.");
    if (own === turn) fill(chosen, shown);
  }
  function entry(node) {
    const pick = () => (selection.add(dots.filter((dot) => dot.path === node.path).map((dot) => dot.id)), showSelected());
    const own = button(shownName(node), pick, { class: "chip", title: "Select this group" });
    own.prepend(h("i", { style: { background: tints.get(node.path) } }));
    return own;
  }
  showSelected();
  return [h("div", { class: "plot" }, scatter(dots, memory, selection, showSelected), h("div", { class: "row" }, groups.map(entry))), chosen];
}

// The map may take some seconds the first time, so the page does not wait for it.
export function mapView(node, memory, options) {
  const box = h("div", { class: "map" }, empty("Drawing the map…"));
  const show = (points) => fill(box, points.length ? drawn(points, memory, options) : empty("There are no examples to map."));
  api(`map${query(node.path)}`).then(show, (error) => fill(box, empty(error.message)));
  return box;
}
