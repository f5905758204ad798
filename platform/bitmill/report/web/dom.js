// Building elements, and bringing the page into line with them.
// Text only ever becomes text nodes, so no run's name can be markup.

const byId = (id) => document.getElementById(id);
const asNodes = (children) =>
  children.flat(Infinity).filter((child) => child || child === 0).map((child) => (child instanceof Node ? child : new Text(child)));

// `tag` is like "span.note". A `key` tells the element from its siblings from one refresh to the next.
function el(tag, { key, ...attributes } = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name || "div");
  if (classes.length) node.className = classes.join(" ");
  node.identity = `${tag} ${key ?? ""}`;
  node.live = {};
  node.append(...asNodes(children));
  for (const [attribute, value] of Object.entries(attributes)) {
    if (attribute.startsWith("on") || attribute === "checked" || (attribute === "value" && name !== "option")) {
      node[attribute] = node.live[attribute] = value;
    } else if (value != null && (value !== false || attribute.startsWith("aria-"))) {
      node.setAttribute(attribute, value);
    }
  }
  return node;
}

// Nodes that are still wanted stay where they are, and with them the reader's focus, selection and scrolling.
function patch(parent, ...children) {
  const identify = (node) => node.identity ?? node.nodeName;
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!spare.has(identify(node))) spare.set(identify(node), []);
    spare.get(identify(node)).push(node);
  }
  const wanted = asNodes(children).map((fresh) => {
    const old = spare.get(identify(fresh))?.pop();
    return old ? patched(old, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patched(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (fresh.figure) return Object.assign(old, { figure: fresh.figure });
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "data-stacked") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patch(old, [...fresh.childNodes]);
  const isTyping = old === document.activeElement && old instanceof HTMLInputElement;
  for (const [name, value] of Object.entries(fresh.live)) {
    if (old[name] !== value && !(name === "value" && isTyping)) old[name] = value;
  }
  return old;
}

function card(title, tools, ...content) {
  return el("section.card", { key: title }, el(".card-head", {}, el("h2", {}, title), el(".tools", {}, tools)), content);
}

const swatch = (colour) => el("span.swatch", { style: colour && `background: ${colour}` });
const pill = (text, kind = text) => el("span.pill", { "data-kind": kind }, text);
const note = (...content) => el("p.note", {}, content);
const notes = (sentences) => sentences.length > 0 && el("ul.notes", {}, sentences.map((each) => el("li", {}, each)));
const alerts = (kind, sentences) => sentences.filter(Boolean).map((each) => el(`p.alert.${kind}`, { key: each }, each));
const bar = (share, kind) => el("span.bar", {}, el("span", { style: `width: ${100 * share}%`, "data-kind": kind }));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function legend(items) {
  return el(".legend", {}, items.map((item) => el("span", {}, swatch(item.colour), item.label)));
}

function menu(label, options, chosen, onChoice) {
  const items = options.map(([value, text]) => el("option", { key: value, value }, text));
  const select = el("select", { value: chosen, onchange: (event) => onChoice(event.target.value) }, items);
  return el("label.menu", { key: label }, el("span", {}, label), select);
}

function commandBox(sentence, command) {
  // A terminal obeys these even within quotes, or they make the text look like another.
  if (/[\p{Cc}\p{Bidi_Control}]/u.test(command)) return alerts("warning", ["Its command holds control characters, and so is not shown."]);
  const copy = (event) => {
    getSelection().selectAllChildren(event.target.previousSibling);
    navigator.clipboard?.writeText(command).catch(() => {}); // It is selected, so Ctrl-C is left.
  };
  return el(".command", {}, el("p", {}, sentence), el("", {}, el("code", {}, command), el("button.quiet", { onclick: copy }, "Copy")));
}

function formatBytes(count) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(Math.abs(count) / 0.9995) / 3)));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}
