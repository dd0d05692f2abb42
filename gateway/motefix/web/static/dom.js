// Building and updating elements. Strings only ever become text nodes or attribute values.

function element(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const html = (tag, attributes, ...children) => element(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  element(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);

/**
 * Give `parent` these children, changing as little as it can, so that focus, scrolling and typing survive.
 * A child with a `data-key` updates the old child with that key. The others are matched in order.
 */
export function show(parent, ...children) {
  const fresh = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const getKey = (node) => node.dataset?.key;
  const oldByKey = Map.groupBy(parent.childNodes, getKey);
  const focused = document.activeElement;
  const nodes = fresh.map((node) => update(oldByKey.get(getKey(node))?.shift(), node));
  const kept = new Set(nodes);
  for (const old of [...parent.childNodes]) if (!kept.has(old)) old.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

/** Returns `old` made equal to `node`, or `node` if it is of another kind. */
function update(old, node) {
  if (old?.isEqualNode(node)) return old;
  if (old?.nodeName !== node.nodeName || node instanceof Text) return node;
  if (old.open) node.open = true;
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  show(old, ...node.childNodes);
  return old;
}
