// @ts-check
// Builds the page from nodes. A string is only ever text, never markup.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}

/**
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
 * Replaces an element's children, unless nothing would change: that keeps a selection alive.
 * @param {string} id
 * @param {...(Node | string)} children
 */
export function show(id, ...children) {
  const parent = find(id, HTMLElement);
  const nodes = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild?.remove();
}

/**
 * The server's JSON at `path`, or an error with its explanation.
 * @param {string} path
 */
export async function ask(path) {
  // A bare relative path would inherit a password from the address bar, which `fetch` refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}
