// @ts-check
// Elements are built from nodes and text only, so nothing from the cluster is ever parsed as markup.

/** @typedef {Node | string | false | undefined} Child */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} spec a tag and its classes, as in "td.number" @param {...Child} children */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/** @param {"node" | "pod"} kind @param {string} name */
export const hashOf = (kind, name) => "#" + new URLSearchParams({ [kind]: name });

/** @param {string} name */
export const nodeTitle = (name) => name || "(clients with no node)";

/** @param {"node" | "pod"} kind @param {string} name @param {string} [text] */
export function link(kind, name, text = nodeTitle(name)) {
  const a = el("a", text);
  a.setAttribute("href", hashOf(kind, name));
  return a;
}

/** @param {string[]} headings each a text, then any classes after dots @param {HTMLElement[][]} rows */
export function table(headings, rows) {
  const cells = headings.map((h) => el(["th", ...h.split(".").slice(1)].join("."), h.split(".")[0]));
  return el("table", el("thead", el("tr", ...cells)), el("tbody", ...rows.map((row) => el("tr", ...row))));
}

/** @param {[className: string, share: number][]} parts */
export function bar(parts) {
  return el("div.bar", ...parts.map(([className, share]) => {
    const part = el("span." + className);
    part.style.width = (100 * share).toFixed(1) + "%";
    return part;
  }));
}

/**
 * Makes children the content of parent, but keeps the nodes that are there, so
 * that focus, selection and a click under way survive a refresh.
 * @param {Element} parent @param {...Child} children
 */
export function show(parent, ...children) {
  const wanted = present(children).map((c) => (typeof c === "string" ? new Text(c) : c));
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old instanceof Element && alike(old, next)) show(old, ...next.childNodes);
    else old.replaceWith(next);
  });
}

/** @param {Element} a @param {Node} b */
const alike = (a, b) => b instanceof Element && a.tagName === b.tagName && a.attributes.length === b.attributes.length &&
  [...a.attributes].every(({ name, value }) => b.getAttribute(name) === value);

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

/** @param {number} ms */
export const ago = (ms) => (ms < 1000 ? (ms / 1000).toFixed(1) + " s" : duration(Math.floor(ms / 1000) * 1000)) + " ago";

/** An answer that the server gave, as opposed to none. */
export class Refusal extends Error {}

/** @param {string} path @returns {Promise<unknown>} */
export async function get(path) {
  const response = await fetch("dashboard/" + path, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Refusal((await response.text()).trim().slice(0, 1000) || response.statusText);
  return response.json();
}
