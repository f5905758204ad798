// Building elements. Text only ever becomes text nodes, so no run's name can be markup.
"use strict";

function el(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name || "div");
  node.classList.add(...classes);
  Object.assign(node, properties);
  fill(node, ...children);
  return node;
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

function card(title, tools, ...content) {
  return el("section.card", {}, el(".card-head", {}, el("h2", {}, title), tools), content);
}

function swatch(colour) {
  const dot = el("span.swatch");
  dot.style.background = colour;
  return dot;
}

function menu(label, options, chosen, onChoice) {
  const items = options.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  return el("label.menu", {}, label, el("select", { onchange: (event) => onChoice(event.target.value) }, items));
}

function alerts(kind, sentences) {
  return sentences.filter(Boolean).map((sentence) => el(`p.alert.${kind}`, {}, sentence));
}

// Redrawing what has not changed would lose the reader's zoom, selection and open menus.
function isNews(node, data) {
  const text = JSON.stringify(data);
  const changed = node.shown !== text;
  node.shown = text;
  return changed;
}
