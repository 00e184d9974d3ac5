// The parts that several pages share.

import { fill, h } from "./dom.js";
import { fullName } from "./format.js";
import { t } from "./language.js";

export const address = (page, query = {}) => `#/${page}?${new URLSearchParams(query)}`;

export const agentLink = (namespace, name) =>
  h("a", { href: address("agent", { namespace, name }) }, fullName(namespace, name));

export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);

export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

export const empty = (text) => h("p.empty", {}, text);

export const notice = (tone, text) => h(`p.notice.${tone}`, {}, text);

export const notes = (texts = []) => texts.map((text) => notice("warning", text));

export const messages = () => h("div.messages", { role: "status" });

export const figure = (label, value, tone) => h(tone ? `div.figure.${tone}` : "div.figure", {}, label, h("b", {}, value));

export const field = (label, attributes) => h("input", { "aria-label": label, placeholder: label, ...attributes });

export const button = (text, onclick) => h("button", { type: "button", onclick }, text);

export const bar = (tone, start, length) =>
  h(`i.${tone}`, { style: { left: `${start * 100}%`, width: `${Math.min(length, 1 - start) * 100}%` } });

export function codeBadge({ code, status }) {
  return badge(code === "ok" ? "good" : status >= 500 ? "bad" : "warning", code);
}

export function healthBadge(tone) {
  return badge(tone, { good: t("Healthy"), warning: t("Degraded"), bad: t("Failing"), idle: t("Idle") }[tone]);
}

// A column is [heading, cell of an item], and "number" as a third to align it right.
export function table(columns, items, ifEmpty) {
  if (!items.length) return empty(ifEmpty);
  const row = (item) => h("tr", {}, columns.map(([, cell, kind]) => h("td", { class: kind }, cell(item))));
  const headings = columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading));
  return h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, items.map(row)));
}

export const windowSeconds = () => sessionStorage.window ?? "900";

export function windowChoice(onChange) {
  const option = (minutes) =>
    h("option", { value: minutes * 60, selected: minutes * 60 === +windowSeconds() }, t("Last {0} minutes", minutes));
  const onchange = ({ target }) => {
    sessionStorage.window = target.value;
    onChange();
  };
  return h("select", { "aria-label": t("Period"), onchange }, [5, 15, 60].map(option));
}

// Wraps an action, so that its failure is shown in `place`.
export const reporting = (place, action) => async (...values) => {
  try {
    fill(place);
    await action(...values);
  } catch (error) {
    fill(place, notice("bad", t(error.message)));
  }
};
