// @ts-check
// The drawer for a node or a pod. The address names what it shows, so that it can be shared.
import { Refusal, byId, el, get, link, nodeTitle, show } from "./dom.js";

/** @typedef {import("./types.js").Section} Section */
/** @typedef {import("./types.js").Row} Row */

const dialog = /** @type {HTMLDialogElement} */ (byId("details"));
const body = byId("details-body");

function subject() {
  const params = new URLSearchParams(location.hash.slice(1));
  const kind = ["node", "pod"].find((k) => params.has(k));
  return kind ? { kind, name: params.get(kind) ?? "" } : undefined;
}

export async function refreshDetails() {
  const asked = location.hash, about = subject();
  if (!about) return;
  let content;
  try {
    const sections = /** @type {Section[]} */ (await get(about.kind + "?" + new URLSearchParams({ name: about.name })));
    content = sections.flatMap((s) => [el("h3", s.title), s.rows ? el("dl.facts", ...s.rows.flatMap(row)) : el("p.quiet", s.empty)]);
  } catch (error) {
    content = [el("p.empty", error instanceof Refusal ? error.message : "The server is not answering.")];
  }
  if (asked === location.hash) show(body, ...content);
}

/** @param {Row} r */
function row(r) {
  const text = r.pod ? link("pod", r.pod, r.text) : r.node ? link("node", r.node, r.text) : el("span." + (r.tone ?? ""), r.text);
  return [el("dt", r.label), el("dd", text, r.note && el("p.quiet", r.note))];
}

function route() {
  const about = subject();
  if (!about) return dialog.close();
  show(byId("details-title"), about.kind === "pod" ? "Pod " + about.name : "Node " + nodeTitle(about.name));
  show(body, el("p.empty", "Loading…"));
  if (!dialog.open) dialog.showModal();
  refreshDetails();
}

function close() {
  history.pushState(null, "", location.pathname + location.search);
  dialog.close();
}

addEventListener("hashchange", route);
dialog.oncancel = byId("close").onclick = close;
dialog.onclick = (e) => {
  if (e.target === dialog) close();
};
route();
