"use strict";
// Building the page. Every string becomes a text node, so nothing that a model wrote can be markup.

function h(selector, attributes, ...children) {
  if (attributes?.constructor !== Object) [attributes, children] = [{}, [attributes, ...children]];
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const rule of Object.entries(value)) element.style.setProperty(...rule);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child instanceof Node ? child : visible(String(child)));
  }
  return element;
}

// Escape codes, and the marks that turn text around, are spelled out.
const visible = (text) =>
  text.replace(/[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (mark) => `\\u${mark.charCodeAt().toString(16).padStart(4, "0")}`);

function link(view, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return `#${view}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

const count = (number) => number?.toLocaleString("en") ?? "–";
const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const mean = (number) => number?.toFixed(3) ?? "–";
const brief = (number) => String(+number.toFixed(3));
const signed = (number) => (number > 0 ? "+" : "") + number.toFixed(3);
const seconds = (time) => (time < 1 ? `${Math.round(time * 1000)} ms` : time < 120 ? `${time.toFixed(1)} s` : `${Math.round(time / 60)} min`);
const dollars = (cost) => (!cost ? "" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`);
const json = (value) => h("pre", JSON.stringify(value, null, 2));
const folded = (title, ...body) => h("details", h("summary", title), body);

function score(reward, status) {
  if (reward == null) return h(`span.chip.${status === "error" ? "bad" : "plain"}`, status ?? "–");
  return h(`span.chip.${reward >= 1 ? "good" : reward > 0 ? "part" : "zero"}`, brief(reward));
}

function table(headings, rows) {
  return h(".scroll", h("table", h("thead", h("tr", headings.map((cell) => (cell instanceof Node ? cell : h("th", cell))))), h("tbody", rows)));
}

const card = (title, ...body) => h("section.card", h("h2", title), body);
