// @ts-check
// Updates the page in place, so that focus, selection, scroll and a click under way survive a refresh.

/** @typedef {Node | string | false | undefined} Child */

/** Spells out what is invisible or would turn other text around, and joins runs of line breaks. @param {string} text */
export const printable = (text) => text.replace(/[^\P{Cc}\n\t]|\p{Cf}/gu, (c) => "\\u" + c.codePointAt(0)?.toString(16).padStart(4, "0")).replace(/\n\s*\n/g, "\n");

/** @param {Child[]} children */
export const present = (children) => children.flatMap((c) => (!c ? [] : [typeof c === "string" ? printable(c) : c]));

/**
 * Makes children the content of parent, keeping each node that has a counterpart. If the
 * focused one has none, the focus goes to the nearest place that remains.
 * @param {Element} parent @param {...Child} children
 */
export function show(parent, ...children) {
  const focused = parent.contains(document.activeElement), selection = getSelection();
  const selected = selection && !selection.isCollapsed && !parent.closest("[data-live]") ? selection.getRangeAt(0) : undefined;
  patchChildren(parent, present(children).map((c) => (typeof c === "string" ? new Text(c) : c)), selected);
  if (focused && !parent.contains(document.activeElement)) /** @type {HTMLElement | null} */ (parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}

/** Counterparts have the same key. Among several, the order decides. @param {Node} node */
const keyOf = (node) => node.nodeName + (node instanceof Element ? " " + (node.getAttribute("data-key") ?? node.getAttribute("href") ?? "") : "");

/** @param {Element} parent @param {Node[]} wanted @param {Range | undefined} selected */
function patchChildren(parent, wanted, selected) {
  /** @type {Map<string, ChildNode[]>} */ const spare = new Map();
  for (const old of parent.childNodes) spare.get(keyOf(old))?.push(old) ?? spare.set(keyOf(old), [old]);
  const nodes = wanted.map((next) => {
    const old = spare.get(keyOf(next))?.shift();
    if (old) patch(old, next, selected);
    return old ?? next;
  });
  for (const old of [...spare.values()].flat()) old.remove();

  // Moving a node would end its focus or selection, so the others move around that one.
  const pinned = nodes.find((n) => n.parentNode === parent && selected && n.contains(selected.startContainer)) ?? nodes.find((n) => n.contains(document.activeElement));
  let cursor = parent.firstChild;
  for (const node of nodes) {
    if (node === cursor || node === pinned) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

/** @param {Node} old @param {Node} next @param {Range | undefined} selected */
function patch(old, next, selected) {
  if (old.isEqualNode(next)) return;
  if (!(old instanceof Element && next instanceof Element)) {
    if (!selected?.intersectsNode(old)) old.nodeValue = next.nodeValue; // what is being copied waits
    return;
  }
  for (const { name } of [...old.attributes]) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    // The page's policy forbids setting a style as an attribute.
    if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, [...next.childNodes], selected);
}
