// @ts-check
// The table of nodes, one page at a time, and the filters that it shares with the map.
import { opener } from "./details.js";
import { byId, count, duration, el, enable, having, isHeld, keyed, nodeLink, plural, unknown, whenPressed } from "./dom.js";
import { delayOf, problems, severity, updateMap } from "./map.js";
import { show } from "./show.js";

/** @typedef {import("./types.js").MeshNode} MeshNode */

const collator = new Intl.Collator("en", { numeric: true });

/** Each column's order puts first what is most likely wanted. @type {[string, (a: MeshNode, b: MeshNode) => number][]} */
const columns = [
  ["Node", (a, b) => collator.compare(a.name, b.name)],
  // Nodes that are well keep their places, since their lag differs at every refresh.
  ["State", (a, b) => severity(b) - severity(a) || (severity(a) < 0 ? 0 : Math.floor(b.lag / 1000) - Math.floor(a.lag / 1000))],
  ["Replica", (a, b) => collator.compare(a.replica ?? "", b.replica ?? "")],
  ["Lag", (a, b) => b.lag - a.lag],
  ["Latest push", (a, b) => delayOf(b) - delayOf(a)],
];

const wanted = /** @type {HTMLSelectElement} */ (byId("node-state")), filter = /** @type {HTMLInputElement} */ (byId("node-filter"));

/** @type {MeshNode[]} */ let all = [];
/** @type {MeshNode[]} */ let rows = [];
let answering = false, partial = false, sorted = 1, reversed = false, page = 0;

/** @param {import("./types.js").State} state */
export function updateNodes(state) {
  [all, partial, answering] = [state.nodes, state.partial, state.answering > 0];
  draw(isHeld(byId("nodes").querySelector("tbody")) || byId("nodes").contains(opener));
}

/** Lists the nodes that have a problem. @param {string} code */
export function listNodes(code) {
  [wanted.value, filter.value, page] = [code, "", 0];
  draw();
  wanted.focus();
  byId("nodes-card").scrollIntoView();
}

/** @param {boolean} [held] whether the rows are being pointed at or have the focus, and so keep their places */
function draw(held) {
  const text = filter.value.trim().toLowerCase(), code = wanted.value, filtered = Boolean(text || code);
  const shown = all.filter((n) => (n.name.toLowerCase().includes(text) || n.replica?.toLowerCase().includes(text)) &&
    (!code || n.problems?.some((c) => c === code || code === "attention")));
  show(byId("node-count"), answering && (filtered ? count(shown.length) + " of " : "") + plural(all.length, "node"));
  updateMap(shown, partial);

  const size = filtered ? 25 : 5, pages = Math.max(1, Math.ceil(shown.length / size));
  page = Math.min(page, pages - 1);
  rows = held
    ? rows.flatMap((old) => all.find((n) => n.name === old.name) ?? [])
    : [...shown].sort((a, b) => columns[sorted][1](a, b) * (reversed ? -1 : 1)).slice(page * size, (page + 1) * size);
  show(byId("nodes"), rows.length === 0
    ? el("p.empty", !answering ? unknown : all.length ? "No node matches." : "No node is known, and no proxy has connected.")
    : el("table.stacking", el("thead", el("tr", ...columns.map(heading))), el("tbody", ...rows.map(row))));
  show(byId("node-range"), rows.length > 0 && (held ? "These rows stay while you point at them or have the focus in them." : `${count(page * size + 1)} to ${count(page * size + rows.length)} of ${count(shown.length)}`));
  enable(byId("nodes-previous"), page > 0);
  enable(byId("nodes-next"), page < pages - 1);
}

/** @param {[string, unknown]} column @param {number} i */
function heading([title], i) {
  const descending = reversed === (i === 0 || i === 2);
  const button = having(el("button.link", title + (i === sorted ? (descending ? " ↓" : " ↑") : "")), { type: "button", "data-column": String(i) });
  return having(el(i > 2 ? "th.number" : "th", button), i === sorted ? { "aria-sort": descending ? "descending" : "ascending" } : {});
}

/** @param {MeshNode} n */
function row(n) {
  const tags = (n.problems ?? []).map((code) => el("span.tag." + (problems[code]?.[1] ?? "warn"), problems[code]?.[0] ?? code));
  if (n.stale) tags.push(el("span.tag.warn", "stale replica"));
  const otherwise = n.absent ? (partial ? "not on this replica" : "needs no proxy") : n.syncing ? "syncing" : "keeping up";
  const time = (/** @type {string} */ title, /** @type {number} */ ms) => having(el(ms > 1000 ? "td.number.warn" : "td.number", ms ? duration(ms) : "–"), { "data-title": title });
  return keyed(n.name, el("tr", el("td.fill", nodeLink(n.name)), el("td.tags", ...(tags.length ? tags : [el("span.quiet", otherwise)])),
    having(el("td.quiet", n.replica ?? "–"), { "data-title": "on" }), time("lag", n.lag), time("latest push", n.latency)));
}

byId("nodes").onclick = (e) => {
  const column = /** @type {Element} */ (e.target).getAttribute("data-column");
  if (column === null) return;
  [sorted, reversed, page] = [Number(column), Number(column) === sorted && !reversed, 0];
  draw();
};
wanted.onchange = filter.oninput = () => {
  page = 0;
  draw();
};
whenPressed(byId("nodes-previous"), () => (page--, draw()));
whenPressed(byId("nodes-next"), () => (page++, draw()));
