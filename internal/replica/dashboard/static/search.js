// @ts-check
// The search for objects and nodes. Its suggestions are links, which the arrow keys move through.
import { byId, count, el, explain, get, hashOf, keyed, link, plural } from "./dom.js";
import { show } from "./show.js";

/** @typedef {import("./types.js").Matches} Matches */

const form = byId("find"), input = /** @type {HTMLInputElement} */ (byId("search")), box = byId("suggestions");
let latest = 0, typing = 0;

/** @returns {Promise<Matches | undefined>} */
async function suggest() {
  clearTimeout(typing);
  const mine = ++latest, text = input.value.trim();
  if (!text) return void (box.hidden = true);
  let matches, summary;
  try {
    matches = /** @type {Matches} */ (await get("search", { text }));
    const { found, total, near } = matches;
    summary = near ? "Nothing matches. Did you mean:" : total === 0 ? "Nothing matches." : (total > found.length ? count(found.length) + " of " : "") + plural(total, "match", "matches");
  } catch (error) {
    summary = explain(error);
  }
  if (mine !== latest) return;
  box.hidden = !form.contains(document.activeElement);
  show(byId("match-count"), summary);
  show(byId("matches"), ...(matches?.found ?? []).map((ref) => keyed(hashOf(ref), el("li", link(ref, el("span.quiet", ref.kind + " "), ref.name)))));
  return matches;
}

input.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(suggest, 120);
};
form.onsubmit = async (e) => {
  e.preventDefault();
  const matches = await suggest();
  if (matches?.found.length && !matches.near) location.hash = hashOf(matches.found[0]);
};
form.onkeydown = (e) => {
  const stops = /** @type {HTMLElement[]} */ ([input, ...box.querySelectorAll("a")]), step = { ArrowDown: 1, ArrowUp: -1 }[e.key];
  if (step && input.value.trim()) {
    e.preventDefault();
    box.hidden = false;
    stops[(stops.indexOf(/** @type {HTMLElement} */ (e.target)) + step + stops.length) % stops.length].focus();
  } else if (e.key === "Escape") {
    input.focus();
    box.hidden = true;
  }
};
// Safari gives a clicked link no focus, so the list must not close merely because the input lost it.
for (const type of ["focusin", "pointerdown"]) {
  document.addEventListener(type, (e) => {
    if (!form.contains(/** @type {Node} */ (e.target))) box.hidden = true;
  });
}
box.onclick = () => input.focus(); // the drawer gives the focus back to what had it
addEventListener("hashchange", () => (box.hidden = true));
input.onclick = () => input.value.trim() && suggest();
