// Builds elements. Strings only ever become text nodes or attribute values, so users' text stays text.

function fill(node, { style, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  Object.assign(node.style, style);
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Draws a section again only if its data has changed, which keeps a selection or a scroll in it. */
export function section(id, data, draw) {
  const node = document.getElementById(id) ?? document.querySelector("main").appendChild(h("section", { id }));
  const key = JSON.stringify(data);
  if (node.drawnFrom === key) return false;
  node.drawnFrom = key;
  node.replaceChildren(...present([draw()]));
  return true;
}

export const title = (text, note) => h("h2", {}, text, note && h("small", {}, note));
export const colour = (name) => `var(--${name})`;
export const state = (word) => h("span", { class: `state ${word}` }, word);
const numbers = new Intl.NumberFormat("en");
export const number = (value) => numbers.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const jobLink = ({ id, name }) => h("a", { href: `#/job/${id}` }, `${id} ${name}`);

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 3600 ? `${Math.floor(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function table(header, rows, whenEmpty) {
  if (rows.length === 0) return h("p", { class: "faint" }, whenEmpty);
  const row = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("table", {}, row("th", header), rows.map((cells) => row("td", cells)));
}

/** `parts` are pairs of a colour and an amount. */
export function bar(total, parts) {
  const part = ([name, amount]) =>
    amount > 0 && h("i", { style: { width: `${(100 * amount) / total}%`, minWidth: "2px", background: colour(name) } });
  return h("div", { class: "bar" }, parts.map(part));
}
