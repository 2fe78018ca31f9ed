// Builds elements and brings the document up to date. A string only ever becomes a text node.

const SVG = 'http://www.w3.org/2000/svg';

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** `html('p.note', ...)` is a paragraph of class "note". Children that are false are left out. */
function html(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const attributes = classes.length ? { class: classes.join(' ') } : {};
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

function icon(name) {
  return svg('svg', { class: 'icon', 'aria-hidden': true }, svg('use', { href: `#icon-${name}` }));
}

/** Changes only what differs, so that selections and animations outlast an update. */
function show(id, ...children) {
  patchChildren(document.getElementById(id), html('div', children));
}

function patchChildren(old, fresh) {
  const [had, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  wanted.forEach((child, index) => (had[index] ? patch(had[index], child) : old.append(child)));
  had.slice(wanted.length).forEach((child) => child.remove());
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType === Node.TEXT_NODE) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}
