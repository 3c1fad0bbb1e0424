// @ts-check
// The list of changes, with the filters and the pages of "ambit changes".
import { byId, clock, count, duration, el, enable, explain, get, hashOf, isHeld, keyed, link, names, plural, table, whenPressed } from "./dom.js";
import { opener } from "./details.js";
import { show } from "./show.js";

/** @typedef {import("./types.js").Change} Change */
/** @typedef {import("./types.js").ChangePage} ChangePage */

const form = /** @type {HTMLFormElement} */ (byId("change-filter")), list = byId("changes");

const readForm = () => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));

/** The filters as they were when the viewer last stopped typing. */
let chosen = readForm();
/** The "until" of each page that has been turned to. The last is that of the current one. @type {string[]} */
let cursors = [];
/** @type {ChangePage | undefined} */ let page;
/** The filter of routine changes that the first page came to have, which the older ones keep. */
let routine = "";
let latest = 0, busy = false, typing = 0;

/** Rows would move too fast to read, click or copy. */
function inUse() {
  const selection = getSelection();
  return isHeld(list) || list.contains(opener) || list.scrollTop > 0 || Boolean(selection && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(list));
}

/** @param {boolean} [asked] whether the viewer has asked for another list */
export async function refreshChanges(asked = false) {
  if (busy && !asked) return;
  const mine = ++latest, filters = { ...chosen };
  // A held list ends where it did, and still shows how each of its changes fares.
  const held = !asked && cursors.length === 0 && inUse() && page?.again;
  if (held) [filters.until, filters.routine] = [held, routine];
  else if (cursors.length > 0) [filters.until, filters.routine] = [cursors[cursors.length - 1], routine];
  busy = true;
  try {
    const next = /** @type {ChangePage} */ (await get("changes", { ...filters, zone: String(-new Date().getTimezoneOffset()) }));
    if (mine !== latest || (!asked && (document.body.classList.contains("paused") || (!held && cursors.length === 0 && inUse() && page?.changes.length)))) return;
    if (!held && cursors.length === 0) routine = next.skipped > 0 ? "false" : filters.routine || "true";
    if (held && page) { // rows that the replicas have forgotten stay
      const fresh = new Map(next.changes.map((c) => [hashOf(c.link), c]));
      page.changes = page.changes.map((c) => fresh.get(hashOf(c.link)) ?? c);
    } else {
      page = next;
    }
    show(byId("held"), held && "held while you point at it, scroll it or have the focus in it");
    list.classList.remove("stale");
    draw(page);
    if (asked) list.scrollTop = 0;
  } catch (error) {
    if (mine !== latest) return;
    if (asked || !page) {
      page = undefined;
      show(list, el("p.empty", explain(error)));
      show(byId("change-range"));
      show(byId("held"));
      enable(byId("changes-older"), false);
    } else {
      list.classList.add("stale");
      show(byId("held"), "Not live: " + explain(error));
    }
  } finally {
    if (mine === latest) busy = false;
  }
}

/** @param {ChangePage} p */
function draw(p) {
  const rows = p.changes.map(row), listing = table(["When", "Change", "Nodes", "Took.number"], rows);
  listing.classList.add("stacking");
  show(list, rows.length ? listing : el("p.empty", "No change was found."));
  const back = p.routineSince === p.historySince ? "" : `, and for routine changes to ${clock(p.routineSince)}`;
  show(byId("change-range"), [
    p.older > 0 && `${count(p.older)} older.`, p.skipped > 0 && `${plural(p.skipped, "routine change")} of pods left out.`,
    `The history goes back to ${clock(p.historySince)}${back}.`,
  ].filter(Boolean).join(" "));
  enable(byId("changes-newer"), cursors.length > 0);
  enable(byId("changes-older"), p.older > 0);
}

/** @param {Change} c */
function row(c) {
  const holdups = c.holdups.map((h) => keyed(h.reason, el("span.holdup", el("span." + h.tone, h.reason + " "), ...names(h.names, h.total, (text) => link(c.link, text)))));
  return keyed(hashOf(c.link), el("tr",
    el("td.quiet", clock(c.time)),
    el("td.fill", el("span.quiet", c.link.kind + " "), link(c.link), el("span.quiet", " " + c.verb + (c.manager && " by " + c.manager))),
    el("td.reach", el("span.holdup", c.pushed ? plural(c.acks, "ACK") : "nothing to push"), ...holdups),
    c.owed ? el("td.number.warn", "not done") : el("td.number", c.took ? duration(c.took) : "–")));
}

/** @param {string[]} turned */
function turnTo(turned) {
  [cursors, chosen] = [turned, readForm()];
  refreshChanges(true);
}

form.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => turnTo([]), 250);
};
form.onsubmit = (e) => e.preventDefault();
whenPressed(byId("changes-newer"), () => turnTo(cursors.slice(0, -1)));
whenPressed(byId("changes-older"), () => page && cursors[cursors.length - 1] !== page.next && turnTo([...cursors, page.next]));
enable(byId("changes-newer"), false);
enable(byId("changes-older"), false);
