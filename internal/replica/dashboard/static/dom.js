// @ts-check
// Elements are built from nodes and text only, so nothing from the cluster is ever parsed as markup.
import { present } from "./show.js";

/** @typedef {import("./show.js").Child} Child */
/** @typedef {import("./types.js").Ref} Ref */
/** @typedef {import("./types.js").Label} Label */

/** What a panel says in place of "none". */
export const unknown = "Not known, since no replica answers.";

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} spec a tag and its classes, as in "td.number" @param {...Child} children */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.some(Boolean)) element.classList.add(...classes.filter(Boolean));
  element.append(...present(children));
  return element;
}

/** @param {HTMLElement} element @param {Record<string, string>} attributes */
export function having(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Tells an element from its siblings across refreshes. @param {string} key @param {HTMLElement} element */
export const keyed = (key, element) => having(element, { "data-key": key });

/** @param {Ref} ref */
export function hashOf(ref) {
  const short = !ref.at && (ref.kind === "Node" || ref.kind === "Pod");
  return "#" + new URLSearchParams(short ? { [ref.kind.toLowerCase()]: ref.name } : { ...ref });
}

/** @param {string} hash @returns {Ref | undefined} */
export function refOf(hash) {
  const params = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  if (params.node) return { kind: "Node", name: params.node };
  if (params.pod) return { kind: "Pod", name: params.pod };
  return params.kind && params.name ? { kind: params.kind, name: params.name, ...(params.at && { at: params.at }) } : undefined;
}

/** @param {Ref} ref @param {...Child} children */
export const link = (ref, ...children) => having(el("a", ...(children.length ? children : [ref.name])), { href: hashOf(ref) });

/** @param {string} name */
export const nodeLink = (name) => link({ kind: "Node", name });

/** @param {Label} l */
export const label = (l) => (l.link ? link(l.link, l.text) : el("span", l.text));

/** The first of some names, and then the rest in words. @param {Label[]} first @param {number} total @param {(text: string) => Child} [more] */
export function names(first, total, more = (text) => text) {
  if (first.length === 0) return [plural(total, "client") + " since gone"];
  const rest = total - first.length;
  return [...first.flatMap((l, i) => [i > 0 && ", ", label(l)]), rest > 0 && " and ", rest > 0 && more(count(rest) + " more")];
}

/** @param {string[]} headings each a text, then any classes after dots @param {HTMLElement[]} rows */
export function table(headings, rows) {
  const cells = headings.map((h) => el(["th", ...h.split(".").slice(1)].join("."), h.split(".")[0]));
  return el("table", el("thead", el("tr", ...cells)), el("tbody", ...rows));
}

/** Unlike :focus-within, this holds while another window is in front. @param {Element | null} element */
export const isHeld = (element) => Boolean(element && (element.matches(":hover") || (element !== document.activeElement && element.contains(document.activeElement))));

/** @param {number} share */
export function bar(share) {
  const part = el("span");
  part.style.width = (100 * share).toFixed(1) + "%";
  return el("div.bar", part);
}

/** A button that is off stays in the tab order, so that it keeps the focus. @param {HTMLElement} button @param {boolean} on */
export const enable = (button, on) => button.setAttribute("aria-disabled", String(!on));

/** @param {HTMLElement} button @param {() => void} act */
export const whenPressed = (button, act) => (button.onclick = () => button.getAttribute("aria-disabled") === "true" || act());

/** @param {number} n */
export const count = (n) => n.toLocaleString("en-US", { maximumFractionDigits: n < 1 ? 2 : n < 10 ? 1 : 0 });

/** @param {number} n @param {string} one @param {string} [many] */
export const plural = (n, one, many = one + "s") => `${count(n)} ${n === 1 ? one : many}`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return count(ms) + " ms";
  if (ms < 120e3) return count(ms / 1e3) + " s";
  return ms < 7200e3 ? Math.round(ms / 60e3) + " min" : Math.round(ms / 3600e3) + " h";
}

/** A time of day, with its date unless that is today's. Unlike an age, it stays true on a page that has stopped. @param {number} time */
export function clock(time) {
  const date = new Date(time), day = date.toDateString() === new Date().toDateString() ? "" : date.toLocaleDateString("en-CA") + " ";
  return day + date.toLocaleTimeString("en-GB");
}

/** An answer that the server gave, as opposed to none. */
export class Refusal extends Error {}

/** @param {string} path @param {Record<string, string>} [query] @returns {Promise<unknown>} */
export async function get(path, query = {}) {
  const response = await fetch(`dashboard/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(30e3) });
  if (!response.ok) throw new Refusal((await response.text()).trim().slice(0, 1000) || response.statusText);
  return response.json();
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Refusal ? error.message : "The server is not answering.");
