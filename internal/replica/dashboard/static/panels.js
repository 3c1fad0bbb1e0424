// @ts-check
// The panels that are made of text.
import { bar, byId, clock, count, duration, el, having, keyed, label, names, plural, table, unknown } from "./dom.js";
import { listNodes } from "./nodes.js";
import { show } from "./show.js";

/** @typedef {import("./types.js").State} State */
/** @typedef {import("./types.js").Member} Member */

const laggingAfter = 1000;

/** @param {State} s @param {number | undefined} stopped the time of the state, if the page is not live */
export function updatePanels(s, stopped) {
  const minute = stopped ? "minute to " + clock(stopped) : "last minute";
  show(byId("about"), [...(s.answering ? [plural(s.addresses, "address", "addresses"), plural(s.policies, "policy", "policies")] : []), s.source].filter(Boolean).join(" · "));
  show(byId("verdict"), ...verdict(s, stopped));
  show(byId("notice"), ...s.notices.map((text) => el("p", text)));
  byId("notice").hidden = s.notices.length === 0;
  show(byId("tiles"), ...tiles(s, minute));
  for (const span of document.querySelectorAll(".minute")) show(span, minute);
  show(byId("stages"), stages(s));
  show(byId("replicas"), members(s.replicas, stopped));
  show(byId("clusters"), members(s.clusters, stopped));
  byId("clusters-card").hidden = s.clusters.length === 0;
  show(byId("rejections"), rejections(s));
  show(byId("findings"), findings(s));
}

/** @param {State} s @param {number | undefined} stopped */
function verdict({ verdict: v }, stopped) {
  return [
    stopped ? el("strong.quiet", `Not live. At ${clock(stopped)}: ${v.summary}`) : el("strong." + v.tone, v.summary),
    ...v.problems.map((p) => keyed(p.code, el("span", p.summary + ": ",
      ...names(p.names, p.total, (text) => (p.nodes ? lister(p.code, text) : text))))),
  ];
}

/** A button that lists the nodes with a problem. @param {string} code @param {string} text */
const lister = (code, text) => having(el("button.link", text), { type: "button", "data-list": code });

byId("verdict").onclick = byId("rejections").onclick = (e) => {
  const code = /** @type {Element} */ (e.target).getAttribute("data-list");
  if (code) listNodes(code);
};

/** @param {State} s @param {string} minute */
function tiles(s, minute) {
  const known = s.answering > 0;
  const tile = (/** @type {string} */ title, /** @type {string} */ figure, /** @type {string} */ note, tone = "") =>
    el("div", el("dt", title), el("dd.figure." + tone, known ? figure : "–"), el("dd.quiet", known ? note : "no replica answers"));
  const total = s.minute.latency.total, oldest = s.nodes.reduce((worst, n) => Math.max(worst, n.lag), 0);
  const percentile = (/** @type {string} */ name, /** @type {number | undefined} */ ms) => ms === undefined
    ? tile("Event to ACK, " + name, "–", "no push in the " + minute)
    : tile("Event to ACK, " + name, duration(ms), minute, ms > laggingAfter ? "warn" : "");
  return [
    percentile("p50", total?.[0]),
    percentile("p99", total?.[2]),
    tile("Oldest unacknowledged", oldest ? duration(oldest) : "none", plural(s.nodes.filter((n) => n.lag > laggingAfter).length, "node") + " over 1 s", oldest > laggingAfter ? "warn" : ""),
    tile("Proxies", count(s.proxies), "and " + plural(s.agents, "agent") + (s.readers ? ", " + plural(s.readers, "reader") : "")),
    tile("Changes a second", count(s.minute.changes), `and ${count(s.minute.irrelevant)} irrelevant`),
    tile("Pushes a second", count(s.minute.pushes), (s.minute.bytes < 2 ** 20 ? count(s.minute.bytes / 1024) + " KiB" : count(s.minute.bytes / 2 ** 20) + " MiB") + " a second"),
  ];
}

/** @param {State} s */
function stages(s) {
  const latency = s.minute.latency, order = ["debounce", "compute", "queue", "ack", "total"];
  if (!latency.compute && !latency.total) return el("p.empty", s.answering ? "No change in that minute." : unknown);
  const longest = Math.max(...order.map((name) => latency[name]?.[0] ?? 0));
  return table(["Stage", "Share", "p50.number", "p99.number"], order.map((name) => {
    const p = latency[name];
    return el("tr", el("td", name), el("td.fill", bar((p?.[0] ?? 0) / longest)), el("td.number", p ? duration(p[0]) : "–"), el("td.number", p ? duration(p[2]) : "–"));
  }));
}

/** @param {Member[]} list @param {number | undefined} stopped */
const members = (list, stopped) => el("ul.items", ...list.map((m) => keyed(m.name,
  el("li", el("p", el("b", m.name), " ", stopped ? el("span.tag.quiet", "was " + m.state) : el("span.tag." + m.tone, m.state)), m.note && el("p.quiet", m.note)))));

/** @param {State} s @param {HTMLElement[]} items @param {number} total @param {string} empty @param {string} rest */
function list(s, items, total, empty, rest) {
  const some = s.partial ? " on this replica" : s.answering < s.replicas.length ? " on the replicas that answer" : "";
  if (total === 0) return el("p.empty", s.answering ? empty + some + "." : unknown);
  return el("ul.items", ...items, total > items.length && el("li.quiet", `${count(total - items.length)} more. ${rest}`));
}

/** @param {string} text */
const shorten = (text) => (text.length > 300 ? text.slice(0, 300) + "… (open a node for the rest)" : text);

/** @param {State} s */
const rejections = (s) => list(s, s.rejections.map((r) => keyed(r.type + " " + r.resources[0]?.text, el("li",
  el("p", ...names(r.nodes, r.nodeCount, (text) => lister("rejected", text)), r.nodeCount > 1 ? " reject " : " rejects ", el("span.reject", r.type), " ", ...(r.total ? names(r.resources, r.total) : []), el("span.quiet", " · " + clock(r.time))),
  el("p.mono", shorten(r.reason)))),
), s.rejectionCount, "No rejection stands", "The table of nodes lists all that reject something.");

/** @param {State} s */
const findings = (s) => list(s, s.findings.map((f) => keyed(f.object.text + " " + f.code, el("li",
  el("p", el("b", label(f.object)), " ", el("span.tag.warn", f.code), " ", f.closed && el("span.tag.reject", "failing closed")), el("p", f.effect), el("p.quiet", f.fix))),
), s.findingCount, "No finding", "ambit check lists them.");
