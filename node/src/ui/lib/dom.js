// Makes elements. Strings only ever become text nodes and attribute values, so no name or body can become markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Name
 * @param {Name} name
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function h(name, attributes = {}, ...children) {
  return populate(document.createElement(name), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} name
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function svg(name, attributes = {}, ...children) {
  return populate(document.createElementNS('http://www.w3.org/2000/svg', name), attributes, children);
}

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') {
      Object.assign(element, { [name]: value });
    } else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? '' : String(value));
    }
  }
  fill(element, children);
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) {
    return child.flatMap(nodes);
  }
  if (child === false || child === null || child === undefined || child === '') {
    return [];
  }
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * Replaces an element's children.
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren();
  nodes(children).forEach((node) => parent.append(node));
}

/**
 * Makes an element's children look like these, and touches only what differs, so that focus, selection and scrolling
 * outlast a refresh. Of their handlers, it carries over `onclick` alone.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const [present, wanted] = [[...parent.childNodes], nodes(children)];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, place) => (present[place] ? patchNode(present[place], node) : parent.append(node)));
}

/**
 * @param {ChildNode} present
 * @param {Node} wanted
 */
function patchNode(present, wanted) {
  if (present.nodeName !== wanted.nodeName) {
    present.replaceWith(wanted);
  } else if (present instanceof Element && wanted instanceof Element) {
    present
      .getAttributeNames()
      .filter((it) => !wanted.hasAttribute(it))
      .forEach((it) => present.removeAttribute(it));
    for (const { name, value } of wanted.attributes) {
      if (present.getAttribute(name) !== value) {
        present.setAttribute(name, value);
      }
    }
    Reflect.set(present, 'onclick', Reflect.get(wanted, 'onclick'));
    patch(present, [...wanted.childNodes]);
  } else if (present.nodeValue !== wanted.nodeValue) {
    present.nodeValue = wanted.nodeValue;
  }
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Has the browser save a file.
 * @param {string} name
 * @param {BlobPart} content
 */
export function download(name, content) {
  const url = URL.createObjectURL(new Blob([content], { type: 'application/octet-stream' }));
  h('a', { href: url, download: name }).click();
  URL.revokeObjectURL(url);
}
