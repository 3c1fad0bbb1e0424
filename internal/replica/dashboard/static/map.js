// @ts-check
// The map of nodes. It is a canvas, because thousands of elements would be slow to refresh.
import { byId, count, duration, el, hashOf } from "./dom.js";
import { printable, show } from "./show.js";

/** @typedef {import("./types.js").MeshNode} MeshNode */

/** The upper bound of each shade but the last, in milliseconds. */
const shades = [25, 250, 1000, 5000];
const nameFont = "600 12px system-ui, sans-serif", maxHeight = 260;

/** The words and the tone of each problem, the worst last. @type {Record<string, [string, string]>} */
export const problems = {
  "no-agent": ["no agent", "warn"], behind: ["behind", "warn"], rejected: ["rejecting", "reject"],
  "pending-capture": ["pods waiting", "bad"], "broken-capture": ["broken capture", "bad"], "no-proxy": ["no proxy", "bad"],
};
const ranks = Object.keys(problems);

/** The rank of a node's worst problem, or -1. @param {MeshNode} node */
export const severity = (node) => Math.max(-1, ...(node.problems ?? []).map((code) => ranks.indexOf(code)));

const canvas = /** @type {HTMLCanvasElement} */ (byId("map"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const tip = byId("tip");

/** @type {MeshNode[]} */ let shown = [];
let grid = { columns: 1, width: 1, height: 1, labelled: false }, absentText = "";

/** What a node owes now, or what its latest push took if that is more. @param {MeshNode} node */
export const delayOf = (node) => Math.max(node.lag, node.latency);

/** @param {MeshNode} node */
const shadeOf = (node) => shades.filter((bound) => delayOf(node) >= bound).length;

/** The words and the tone of what is wrong with a node, unless its shade says it. @param {MeshNode} node @returns {[string, string] | undefined} */
function troubleOf(node) {
  const worst = ranks[severity(node)];
  if (worst) return worst === "behind" ? undefined : problems[worst];
  return node.stale ? ["stale replica", "warn"] : undefined;
}

/** @param {MeshNode[]} nodes @param {boolean} partial whether other replicas may serve those with no proxy */
export function updateMap(nodes, partial) {
  shown = nodes;
  absentText = partial ? "not here" : "needs none";
  const idle = (/** @type {MeshNode} */ n) => n.absent && !troubleOf(n);
  const key = (/** @type {string} */ mark, /** @type {string} */ text, /** @type {(n: MeshNode) => boolean | undefined} */ test) =>
    el("span", el("i." + mark), text + " ", el("b", count(nodes.filter(test).length)));
  show(byId("map-key"),
    ...[...shades.map((bound) => "under " + duration(bound)), "longer"].map((text, i) => key("lag" + i, text, (n) => !n.absent && !troubleOf(n) && shadeOf(n) === i)),
    ...[...new Map(nodes.flatMap((n) => [troubleOf(n)].filter((t) => t !== undefined)))].sort().map(([text, tone]) => key(tone, text, (n) => troubleOf(n)?.[0] === text)),
    nodes.some(idle) && key("absent", partial ? "not on this replica" : "needs no proxy", idle));
  byId("map-key").hidden = nodes.length === 0;
  draw();
}

/** Picks the largest cells that fit: tiles with whole names for a few nodes, squares for many. @param {number} room */
function layOut(room) {
  const fit = (/** @type {number} */ width, /** @type {number} */ height, labelled = false) => {
    const columns = Math.max(1, Math.floor(room / width));
    return { columns, width: room / columns, height, labelled };
  };
  pen.font = nameFont;
  const widest = shown.length > 200 ? Infinity : Math.max(96, ...shown.map((n) => pen.measureText(printable(n.name)).width + 32));
  const choices = [...(widest <= room ? [fit(widest, 46, true), fit(widest, 28, true)] : []), ...[28, 22, 18, 14, 12, 10].map((side) => fit(side, side))];
  const under = (/** @type {number} */ most) => (/** @type {typeof grid} */ g) => Math.ceil(shown.length / g.columns) * g.height <= most;
  return choices.find(under(maxHeight)) ?? [8, 6, 5].map((side) => fit(side, side)).find(under(1.6 * maxHeight)) ?? fit(4, 4);
}

function draw() {
  const room = byId("map-box").clientWidth, scale = devicePixelRatio;
  grid = layOut(room);
  const tall = Math.ceil(shown.length / grid.columns) * grid.height;
  canvas.style.height = tall + "px";
  canvas.width = room * scale;
  canvas.height = tall * scale;
  pen.scale(scale, scale);
  pen.textBaseline = "middle";

  const style = getComputedStyle(canvas), color = (/** @type {string} */ name) => style.getPropertyValue("--" + name);
  const fills = [0, 1, 2, 3, 4].map((i) => color("lag" + i));
  const [outline, ink, text, card] = ["s3", "on-lag", "text", "card"].map(color);
  const tones = Object.fromEntries(["warn", "reject", "bad"].map((tone) => [tone, color(tone)]));
  const gap = grid.height > 20 ? 4 : grid.height > 10 ? 2 : 1;
  shown.forEach((node, i) => {
    const column = i % grid.columns, x = Math.round(column * grid.width), y = Math.floor(i / grid.columns) * grid.height;
    const w = Math.round((column + 1) * grid.width) - x - gap, h = grid.height - gap;
    const trouble = troubleOf(node);
    pen.beginPath();
    if (node.absent && !trouble) {
      pen.roundRect(x + 0.75, y + 0.75, w - 1.5, h - 1.5, gap);
      pen.strokeStyle = outline;
      pen.lineWidth = 1.5;
      pen.stroke();
    } else {
      pen.roundRect(x, y, w, h, gap * 1.25);
      pen.fillStyle = trouble ? tones[trouble[1]] : fills[shadeOf(node)];
      pen.fill();
    }
    if (!grid.labelled) return;
    pen.fillStyle = trouble ? card : node.absent ? text : ink;
    pen.font = nameFont;
    pen.fillText(printable(node.name), x + 7, y + 13);
    pen.font = "11px system-ui, sans-serif";
    if (h > 30) pen.fillText(brief(node), x + 7, y + 30);
  });
}

/** @param {MeshNode} node */
function brief(node) {
  return troubleOf(node)?.[0] ?? (node.absent ? absentText : node.syncing ? "syncing" : delayOf(node) ? duration(delayOf(node)) : "in sync");
}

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
  show(tip, `${node.name}\n${brief(node)}`);
  tip.style.left = Math.max(0, Math.min(e.offsetX + 12, canvas.clientWidth - tip.offsetWidth)) + "px";
  tip.style.top = e.offsetY + 18 + "px";
};
canvas.onpointerleave = () => (tip.hidden = true);
canvas.onclick = (e) => {
  const node = nodeAt(e);
  if (node) location.hash = hashOf({ kind: "Node", name: node.name });
};
