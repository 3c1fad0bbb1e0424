// @ts-check
// The map of nodes. It is a canvas, because thousands of elements would be slow to refresh.
import { byId, count, duration, el, hashOf, link, nodeTitle, plural, show } from "./dom.js";

/** @typedef {import("./types.js").MeshNode} MeshNode */

/** The upper bound of each shade but the last, in milliseconds. */
const shades = [25, 250, 1000, 5000];
const maxMatches = 12;

const canvas = /** @type {HTMLCanvasElement} */ (byId("map"));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const tip = byId("tip");

/** @type {MeshNode[]} */ let all = [];
/** @type {MeshNode[]} */ let shown = [];
let grid = { columns: 1, width: 1, height: 1 };

/** What a node owes now, or what its latest push took if that is more. @param {MeshNode} node */
export const delayOf = (node) => Math.max(node.lag, node.latency);

/** @param {MeshNode} node */
const shadeOf = (node) => shades.filter((bound) => delayOf(node) >= bound).length;

/** @param {MeshNode[]} nodes */
export function updateMap(nodes) {
  all = nodes;
  const query = search.value.trim();
  shown = all.filter((n) => n.name.toLowerCase().includes(query.toLowerCase()));
  show(byId("node-count"), (query ? count(shown.length) + " of " : "") + plural(all.length, "node"));
  if (!query) {
    show(byId("matches"), all.length === 0 && el("p.empty", "No node is known and no proxy has connected yet."));
  } else if (shown.length > 0) {
    show(byId("matches"), ...shown.slice(0, maxMatches).map((n) => link("node", n.name)),
      shown.length > maxMatches && el("span.quiet", `and ${count(shown.length - maxMatches)} more`));
  } else {
    show(byId("matches"), query.includes("/") ? link("pod", query, "Open pod " + query) : el("p.empty", "No node matches. For a pod, type namespace/name."));
  }
  const key = (/** @type {string} */ mark, /** @type {string} */ text, /** @type {(n: MeshNode) => boolean | undefined} */ test) =>
    el("span", el("i." + mark), text + " ", el("b", count(all.filter(test).length)));
  show(byId("map-key"),
    ...[...shades.map((bound) => "under " + duration(bound)), "longer"].map((text, i) => key("lag" + i, text, (n) => !n.noProxy && shadeOf(n) === i)),
    key("nack", "NACK", (n) => n.rejecting), key("absent", "no proxy on this replica", (n) => n.noProxy));
  draw();
}

/** Picks the largest cells that fit: labelled tiles for a few nodes, squares for many. @param {number} room */
function layOut(room) {
  const fit = (/** @type {number} */ width, /** @type {number} */ height) => {
    const columns = Math.max(1, Math.floor(room / width));
    return { columns, width: room / columns, height };
  };
  const choices = [fit(96, 46), fit(80, 28), ...[28, 22, 18, 14, 12, 10].map((side) => fit(side, side))];
  return choices.find((g) => Math.ceil(shown.length / g.columns) * g.height <= 260) ?? fit(8, 8);
}

function draw() {
  const room = byId("map-box").clientWidth, scale = devicePixelRatio;
  grid = layOut(room);
  const tall = Math.ceil(shown.length / grid.columns) * grid.height;
  canvas.style.height = tall + "px";
  canvas.width = room * scale;
  canvas.height = tall * scale;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(scale, scale);
  pen.textBaseline = "middle";

  const style = getComputedStyle(canvas), color = (/** @type {string} */ name) => style.getPropertyValue("--" + name);
  const fills = [0, 1, 2, 3, 4].map((i) => color("lag" + i));
  const [outline, reject, ink, text] = ["s3", "reject", "on-lag", "text"].map(color);
  const gap = grid.height > 20 ? 4 : grid.height > 10 ? 2 : 1, labelled = grid.width >= 80;
  shown.forEach((node, i) => {
    const column = i % grid.columns, x = Math.round(column * grid.width), y = Math.floor(i / grid.columns) * grid.height;
    const w = Math.round((column + 1) * grid.width) - x - gap, h = grid.height - gap;
    pen.beginPath();
    if (node.noProxy) {
      pen.roundRect(x + 0.75, y + 0.75, w - 1.5, h - 1.5, gap);
      pen.strokeStyle = outline;
      pen.lineWidth = 1.5;
      pen.stroke();
    } else {
      pen.roundRect(x, y, w, h, gap * 1.25);
      pen.fillStyle = fills[shadeOf(node)];
      pen.fill();
    }
    if (node.rejecting) {
      pen.beginPath();
      pen.arc(labelled ? x + w - 10 : x + w / 2, labelled ? y + 12 : y + h / 2, Math.min(5, h / 2), 0, 2 * Math.PI);
      pen.fillStyle = reject;
      pen.fill();
    }
    if (!labelled) return;
    pen.fillStyle = node.noProxy ? text : ink;
    pen.font = "600 12px system-ui, sans-serif";
    pen.fillText(shorten(pen, node.name || "(no node)", w - (node.rejecting ? 24 : 14)), x + 7, y + 13);
    pen.font = "11px system-ui, sans-serif";
    if (h > 30) pen.fillText(brief(node), x + 7, y + 30);
  });
}

/** Keeps the end of a name's first label, which is where nodes differ. @param {CanvasRenderingContext2D} pen @param {string} name @param {number} room */
function shorten(pen, name, room) {
  if (pen.measureText(name).width <= room) return name;
  let end = name.split(".")[0].slice(-20);
  while (end && pen.measureText("…" + end).width > room) end = end.slice(1);
  return "…" + end;
}

/** @param {MeshNode} node */
const brief = (node) => (node.noProxy ? "no proxy" : node.syncing ? "syncing" : delayOf(node) ? duration(delayOf(node)) : "in sync");

/** @param {MouseEvent} e @returns {MeshNode | undefined} */
function nodeAt(e) {
  const column = Math.min(grid.columns - 1, Math.floor(e.offsetX / grid.width));
  return shown[Math.floor(e.offsetY / grid.height) * grid.columns + column];
}

canvas.onpointermove = (e) => {
  const node = nodeAt(e);
  tip.hidden = !node;
  canvas.style.cursor = node ? "pointer" : "";
  if (!node) return;
  tip.textContent = `${nodeTitle(node.name)}\n${brief(node)}${node.rejecting ? ", sent a NACK" : ""}`;
  tip.style.left = Math.max(0, Math.min(e.offsetX + 12, canvas.clientWidth - tip.offsetWidth)) + "px";
  tip.style.top = e.offsetY + 18 + "px";
};
canvas.onpointerleave = () => (tip.hidden = true);
canvas.onclick = (e) => {
  const node = nodeAt(e);
  if (node) location.hash = hashOf("node", node.name);
};
search.oninput = () => updateMap(all);
byId("find").onsubmit = (e) => {
  e.preventDefault();
  const query = search.value.trim(), node = shown.find((n) => n.name === query) ?? shown[0];
  if (query && node) location.hash = hashOf("node", node.name);
  else if (query.includes("/")) location.hash = hashOf("pod", query);
};
