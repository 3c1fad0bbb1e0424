// @ts-check
// The drawer for a node, an object or a change. The address names what it shows, so that it can be shared.
import { Refusal, byId, clock, el, explain, get, having, keyed, link, names, refOf } from "./dom.js";
import { show } from "./show.js";

/** @typedef {import("./types.js").Section} Section */
/** @typedef {import("./types.js").Row} Row */

/** How often the other objects are asked about, since that builds the mesh. In milliseconds. */
const slowly = 10e3;

const dialog = /** @type {HTMLDialogElement} */ (byId("details")), can = /** @type {HTMLFormElement} */ (byId("can"));
const body = byId("details-body"), caller = /** @type {HTMLInputElement} */ (can.elements.namedItem("from"));
let busy = "", loaded = "", due = 0, frozen = "", failure = "", question = 0, typing = 0;

/** What had the focus when the drawer opened, while it is open. @type {Element | null} */
export let opener = null;
/** Where the focus goes if that is gone by the time that it closes. @type {HTMLElement | null | undefined} */
let fallback;

/** @param {string} why the page is not live, or "" */
export function freezeDetails(why) {
  frozen = why;
  show(byId("details-frozen"), frozen || failure);
  byId("details-frozen").hidden = !(frozen || failure);
  body.classList.toggle("stale", Boolean(frozen || failure));
}

export async function refreshDetails() {
  const asked = location.hash, about = refOf(asked);
  if (!about || busy === asked || (loaded === asked && Date.now() < due)) return;
  busy = asked;
  try {
    const sections = /** @type {Section[]} */ (await get("details", { ...about }));
    if (asked !== location.hash) return;
    show(body, ...sections.map(section));
    [loaded, failure, due] = [asked, "", about.at || about.kind === "Node" || about.kind === "Pod" ? 0 : Date.now() + slowly];
  } catch (error) {
    if (asked !== location.hash) return;
    if (loaded !== asked) show(body, el("p.empty", explain(error)));
    else failure = "Not live: " + (error instanceof Refusal ? error.message : "this may be out of date.");
  } finally {
    if (busy === asked) busy = "";
  }
  freezeDetails(frozen);
}

/** @param {Section} s */
const section = (s) => keyed(s.title.replace(/ \(\d+\)$/, ""), el("div", el("h3", s.title),
  s.rows && el("dl.facts", ...s.rows.map(row)),
  s.lines && el("div.lines.mono", ...s.lines.map((l) => el("p." + (l.tone ?? ""), l.text))),
  !s.rows && !s.lines && el("p.quiet", s.empty)));

/** @param {Row} r */
function row(r) {
  const time = r.time ? clock(r.time) : "", tone = r.tone ?? "";
  const content = r.total ? names(r.names ?? [], r.total) : [r.link ? link(r.link, r.text) : el("span." + tone, [r.text, r.label && time].filter(Boolean).join(" "))];
  const key = r.link ? [r.link.kind, r.link.name, r.link.at].join(" ") : r.label;
  return keyed(key, el("div", el("dt." + (r.total ? tone : ""), r.label || time), el("dd", ...content, r.note && el("p.quiet", r.note))));
}

function route() {
  const about = refOf(location.hash);
  if (!about) return dialog.close();
  show(byId("details-title"), `${about.at ? "A change to " : ""}${about.kind} ${about.name}`);
  show(body, el("p.empty", "Loading…"));
  show(byId("answer"));
  [loaded, failure, question] = ["", "", question + 1];
  can.hidden = Boolean(about.at) || !["Pod", "Service", "ServiceEntry", "WorkloadEntry"].includes(about.kind);
  if (!dialog.open) {
    opener = document.activeElement;
    fallback = opener?.closest("[tabindex]");
    dialog.showModal();
  }
  dialog.scrollTop = 0;
  byId("details-title").focus();
  refreshDetails();
}

function close() {
  history.pushState(null, "", location.pathname + location.search);
  dialog.close();
}

can.onsubmit = async (e) => {
  e.preventDefault();
  const mine = ++question;
  show(byId("answer"), el("p.empty", "Asking…"));
  let content;
  try {
    const query = { ...refOf(location.hash), from: caller.value, port: String(new FormData(can).get("port")) };
    content = /** @type {Section[]} */ (await get("can", query)).map((s) => section({ ...s, title: `${s.title}, as of ${clock(Date.now())}` }));
  } catch (error) {
    content = [el("p.empty", explain(error))];
  }
  if (mine === question) show(byId("answer"), ...content);
};

caller.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(async () => {
    const text = caller.value;
    const matches = /** @type {import("./types.js").Matches | undefined} */ (await get("search", { text, kind: "Pod" }).catch(() => undefined));
    if (text === caller.value) show(byId("callers"), ...(matches?.found ?? []).map((ref) => having(el("option"), { value: ref.name })));
  }, 120);
};

addEventListener("hashchange", route);
dialog.oncancel = byId("close").onclick = close;
dialog.onclose = () => {
  if (dialog.open) return;
  if (!opener?.isConnected) fallback?.focus({ preventScroll: true });
  opener = null;
};
dialog.onclick = (e) => {
  if (e.target === dialog) close();
};
route();
