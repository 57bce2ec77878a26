/** Small helpers for finding, making and listening to elements. */

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} [within]
 * @returns {T | null}
 */
export const find = (selector, within = document) => within.querySelector(selector);

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 * @returns {HTMLElement[]}
 */
export const findAll = (selector, within = document) =>
  /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/**
 * Strings among the children are always text.
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Listens at the document, so that it also serves elements that an update brings later.
 * @template {keyof DocumentEventMap} Type
 * @param {Type} type
 * @param {string} selector
 * @param {(event: DocumentEventMap[Type], match: HTMLElement) => void} listener
 */
export function on(type, selector, listener) {
  document.addEventListener(type, (event) => {
    const match = event.target instanceof Element && event.target.closest(selector);
    if (match && !event.defaultPrevented) listener(event, /** @type {HTMLElement} */ (match));
  });
}

/**
 * Whether a click asks for nothing special, such as a new tab.
 * @param {MouseEvent} click
 */
export const isPlain = (click) => !(click.ctrlKey || click.metaKey || click.shiftKey || click.altKey);

/** @param {string} html */
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

/**
 * Has a screen reader say it.
 * @param {string} text
 */
export function announce(text) {
  find("#announcer")?.replaceChildren(text);
}

/**
 * A form's fields as a query, without the empty ones.
 * @param {HTMLFormElement} form
 */
export function queryOf(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  return new URLSearchParams(fields.filter(([, value]) => value));
}
