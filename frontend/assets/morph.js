/** Updates the page in place, touching only what differs, so that focus, scroll and hover stay. */

import { find } from "./dom.js";

/** `data-keep` is for what script owns. An open menu may hold half-typed input. */
const LEFT_ALONE = "[data-keep], .menu[open]";

/**
 * @param {Element} old
 * @param {Element} fresh its nodes may be moved into `old`
 */
export function morph(old, fresh) {
  const focused = document.activeElement;
  update(old, fresh);
  // Moving a row takes the focus from it.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/**
 * Shows a new rendering of the part of the page that updates, and tells the other modules.
 * @param {Document} source
 */
export function showView(source) {
  for (const selector of ["#notices", "#endpoint-name", "#view"]) {
    const [old, fresh] = [find(selector), find(selector, source)];
    if (old && fresh) morph(old, fresh);
  }
  document.dispatchEvent(new Event("viewshown"));
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
  } else if (!old.matches(LEFT_ALONE)) {
    updateAttributes(old, fresh);
    updateChildren(old, fresh);
  }
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function updateAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    // The viewer decides which menus and sections are open.
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

/** @param {Node} node */
const idOf = (node) => (node instanceof Element && node.getAttribute("id")) || "";

/**
 * Children with an id are matched by it, and the others by their order.
 * @param {Element} old
 * @param {Element} fresh
 */
function updateChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const wantedIds = new Set(wanted.map(idOf));
  const byId = new Map([...old.children].map((child) => [idOf(child), child]));
  for (const [id, child] of byId) if (id && !wantedIds.has(id)) child.remove();

  /** @type {ChildNode | null} */
  let next = old.firstChild;
  for (const child of wanted) {
    const id = idOf(child);
    const inOrder = next && !idOf(next) && next.nodeName === child.nodeName ? next : undefined;
    const match = id ? byId.get(id) : inOrder;
    if (match === next) next = next.nextSibling;
    else old.insertBefore(match ?? child, next);
    if (match) update(match, child);
  }
  while (next) {
    const unwanted = next;
    next = next.nextSibling;
    unwanted.remove();
  }
}
