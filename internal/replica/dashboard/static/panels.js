// @ts-check
// The panels that are made of text.
import { ago, bar, byId, count, duration, el, link, plural, show, table } from "./dom.js";
import { delayOf } from "./map.js";

/** @typedef {import("./types.js").State} State */
/** @typedef {import("./types.js").MeshNode} MeshNode */
/** @typedef {import("./types.js").Change} Change */

const laggingAfter = 1000, maxSlowest = 7, maxNamed = 3;

/** @param {State} s */
export function updatePanels(s) {
  show(byId("about"), [plural(s.addresses, "address", "addresses"), plural(s.policies, "policy", "policies"), "revision " + count(s.revision), s.version].join(" · "));
  show(byId("verdict"), ...verdict(s));
  show(byId("tiles"), ...tiles(s));
  show(byId("stages"), stages(s));
  show(byId("slowest"), slowest(s));
  show(byId("rejections"), rejections(s));
  show(byId("findings"), findings(s));
  // Rows move too fast to read or click otherwise.
  if (!byId("changes").matches(":hover, :has(:focus-visible)")) show(byId("changes"), changes(s));
}

/** @param {State} s */
function verdict(s) {
  const named = (/** @type {string} */ label, /** @type {MeshNode[]} */ nodes) => nodes.length > 0 && el("span", label + ": ",
    ...nodes.slice(0, maxNamed).flatMap((n, i) => [i > 0 && ", ", link("node", n.name)]),
    nodes.length > maxNamed && ` and ${count(nodes.length - maxNamed)} more`);
  const lagging = s.nodes.filter((n) => n.lag > laggingAfter).sort((a, b) => b.lag - a.lag);
  const rejecting = s.nodes.filter((n) => n.rejecting), absent = s.nodes.filter((n) => n.noProxy);
  const troubled = new Set([...lagging, ...rejecting]).size;
  const notes = [named("Behind", lagging), named("Sent a NACK", rejecting), named("No proxy on this replica", absent)];

  if (s.unready) return [el("strong.bad", "This replica is not ready"), el("span", s.unready), ...notes];
  if (s.degraded) return [el("strong.bad", `Config may be ${duration(s.staleness)} out of date`), el("span", s.degraded), ...notes];
  if (troubled) return [el("strong.warn", `${count(troubled)} of ${plural(s.nodes.length, "node")} ${troubled === 1 ? "needs" : "need"} attention`), ...notes];
  if (s.findings[0]?.closed) return [el("strong.warn", "ambit is failing closed"), el("span", s.findings[0].object + ": see the findings"), ...notes];
  if (s.proxies + s.agents === 0) return [el("strong.quiet", "Ready, and waiting for a proxy to connect"), ...notes];
  return [el("strong.good", "Config is reaching every connected node"), ...notes];
}

/** @param {State} s */
function tiles(s) {
  const tile = (/** @type {string} */ label, /** @type {string} */ figure, /** @type {string} */ note, tone = "") =>
    el("div", el("dt", label), el("dd.figure." + tone, figure), el("dd.quiet", note));
  const total = s.minute.latency.total, oldest = s.nodes.reduce((worst, n) => Math.max(worst, n.lag), 0);
  const percentile = (/** @type {string} */ name, /** @type {number | undefined} */ ms) => ms === undefined
    ? tile("Event to ACK, " + name, "–", "no push in the last minute")
    : tile("Event to ACK, " + name, duration(ms), "last minute", ms > laggingAfter ? "warn" : "");
  return [
    percentile("p50", total?.[0]),
    percentile("p99", total?.[2]),
    tile("Oldest unacknowledged", oldest ? duration(oldest) : "none", plural(s.nodes.filter((n) => n.lag > laggingAfter).length, "node") + " over 1 s", oldest > laggingAfter ? "warn" : ""),
    tile("Proxies", count(s.proxies), "and " + plural(s.agents, "agent")),
    tile("Changes a second", count(s.minute.changes), `and ${count(s.minute.irrelevant)} irrelevant`),
    tile("Pushes a second", count(s.minute.pushes), count(s.minute.bytes / 1024) + " KiB a second"),
  ];
}

/** @param {State} s */
function stages(s) {
  const latency = s.minute.latency, names = ["debounce", "compute", "queue", "ack", "total"];
  if (!latency.compute && !latency.total) return el("p.empty", "No change in the last minute.");
  const longest = Math.max(...names.map((name) => latency[name]?.[0] ?? 0));
  return table(["Stage", "", "p50.number", "p99.number"], names.map((name) => {
    const p = latency[name];
    return [el("td", name), el("td.fill", bar([["s0", (p?.[0] ?? 0) / longest]])),
      el("td.number", p ? duration(p[0]) : "–"), el("td.number", p ? duration(p[2]) : "–")];
  }));
}

/** @param {State} s */
function slowest(s) {
  const nodes = s.nodes.filter((n) => delayOf(n) > 0).sort((a, b) => delayOf(b) - delayOf(a)).slice(0, maxSlowest);
  if (nodes.length === 0) return el("p.empty", "No node has been pushed a change yet.");
  const cell = (/** @type {number} */ ms) => el(ms > laggingAfter ? "td.number.warn" : "td.number", ms ? duration(ms) : "–");
  return table(["Node", "Lag.number", "Latest push.number"], nodes.map((n) => [
    el("td.fill", link("node", n.name), n.syncing && el("span.tag.warn", "syncing"), n.rejecting && el("span.tag.reject", "NACK")),
    cell(n.lag), cell(n.latency),
  ]));
}

/** @param {HTMLElement[]} items @param {number} total @param {string} empty @param {string} command */
function list(items, total, empty, command) {
  if (total === 0) return el("p.empty", empty);
  return el("ul.items", ...items, total > items.length && el("li.quiet", `${count(total - items.length)} more; see `, el("code", command)));
}

/** @param {State} s */
const rejections = (s) => list(s.rejections.map((r) =>
  el("li", el("p", link("node", r.node), " rejected ", el("span.reject", r.type), el("span.quiet", " · " + ago(r.age))), el("p.mono", r.reason || "(no reason given)")),
), s.rejectionCount, "No connected client has rejected anything.", "ambit status");

/** @param {State} s */
const findings = (s) => list(s.findings.map((f) =>
  el("li", el("p", el("b", f.object), el("span.tag.warn", f.code), f.closed && el("span.tag.reject", "failing closed")), el("p", f.effect), el("p.quiet", f.fix)),
), s.findingCount, "Nothing is wrong with the configuration.", "ambit check");

/** @param {State} s */
function changes(s) {
  if (s.changes.length === 0) return el("p.empty", "Nothing has changed since this replica started.");
  return table(["When.wide", "Cause", "Resources.number.wide", "Reach", "Latest ACK.number.wide"], s.changes.map((c) => {
    const { kind, namespace, name } = c.causes[0], path = namespace ? `${namespace}/${name}` : name;
    const subject = kind === "Pod" ? link("pod", path) : kind === "Node" ? link("node", name) : path;
    const cause = el("td.fill", el("span.quiet", kind + " "), subject, c.objects > 1 && el("span.quiet", ` +${count(c.objects - 1)}`));
    cause.title = c.causes.map((o) => `${o.kind} ${o.namespace ? o.namespace + "/" : ""}${o.name}`).join("\n");
    return [el("td.quiet.wide", ago(c.age)), cause, el("td.number.wide", count(c.resources)), reach(c, s.proxies + s.agents),
      el("td.number.wide", c.acknowledged + c.rejected ? duration(c.took) : "–")];
  }));
}

/** The bar is the share of all clients that a change went to. @param {Change} c @param {number} clients */
function reach(c, clients) {
  const whole = Math.max(1, clients, c.acknowledged + c.rejected + c.behind);
  return el("td.reach", bar([["s0", c.acknowledged / whole], ["nack", c.rejected / whole], ["s2", c.behind / whole]]),
    plural(c.acknowledged, "ACK"), c.rejected > 0 && el("span.reject", ", " + plural(c.rejected, "NACK")),
    c.behind > 0 && el("span.warn", `, ${count(c.behind)} behind`));
}
