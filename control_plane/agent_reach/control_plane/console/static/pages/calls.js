import { api } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { count, duration, fullName, moment } from "../format.js";
import { t } from "../language.js";
import { live } from "../live.js";
import * as w from "../widgets.js";

export default function calls(page) {
  const { namespace = "", agent = "" } = page.query;
  const list = h("div");
  let typing;
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(refresh, 250);
  };
  const text = w.field(t("Search names, ids and codes"), { type: "search", oninput });
  const slower = w.field(t("Slower than (ms)"), { type: "number", min: 0, oninput });
  const failed = h("input", { type: "checkbox", oninput });
  const wanted = () => ({ namespace, agent, text: text.value.trim(), failed: failed.checked, slower_than: slower.value / 1000 });

  const refresh = live(page, () => api("POST", "calls", wanted()), ({ calls: found, notes }) => {
    const isFiltered = Object.values(wanted()).some(Boolean);
    fill(page.status, w.notes(notes));
    refill(list, w.table(columns(), found, isFiltered ? t("Nothing matches.") : t("No calls in this period. They show here as they happen.")));
  });
  const title = agent ? t("Calls to {0}", fullName(namespace, agent)) : t("Recent calls");
  return [
    h("div.row", {}, h("h1", {}, title), text, slower, h("label", {}, failed, " ", t("Failed only"))),
    page.status,
    w.card(null, list),
  ];
}

const columns = () => [
  [t("Trace"), (call) => h("a", { href: w.address("chain", { id: call.trace_id }), title: call.trace_id }, h("code", {}, `…${call.trace_id.slice(-10)}`))],
  [t("Time"), (call) => moment(call.started)],
  [t("Caller"), (call) => (call.caller ? fullName(call.caller_namespace, call.caller) : "–")],
  [t("Agent"), (call) => (call.agent ? fullName(call.namespace, call.agent) : "–")],
  [t("Capability"), (call) => call.capability || "–"],
  [t("Result"), w.codeBadge],
  [t("Score"), (call) => call.score?.toFixed(3) ?? "–", "number"],
  [t("Duration"), (call) => duration(call.seconds), "number"],
  [t("Tokens"), (call) => count(call.input_tokens + call.output_tokens), "number"],
];
