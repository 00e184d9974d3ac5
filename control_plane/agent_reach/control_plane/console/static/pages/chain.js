// One chain of calls as a waterfall, with each routing decision in it.

import { get } from "../api.js";
import { decisionView } from "../decision.js";
import { fill, h } from "../dom.js";
import { count, duration } from "../format.js";
import { t } from "../language.js";
import * as w from "../widgets.js";

export default function chain({ query: { id = "" }, viewer, status }) {
  const body = h("div.stack");
  const load = w.reporting(status, async () => {
    const { hops, notes } = await get("chain", { id });
    const rows = flatten(hops, 0);
    fill(status, w.notes(notes));
    fill(body, w.card(t("Waterfall"), waterfall(rows)), rows.filter(({ call }) => call.routed).map(routing));
  });
  load();
  const href = `${viewer.jaeger_url}/trace/${encodeURIComponent(id)}`;
  const jaeger = viewer.jaeger_url && h("a", { href, target: "_blank", rel: "noreferrer" }, t("Open in Jaeger"));
  return [
    h("div.row", {}, h("h1", {}, t("Trace"), " ", h("code.muted", {}, id)), jaeger, w.button(t("Refresh"), load)),
    status,
    body,
  ];
}

const flatten = (hops, depth) =>
  hops.flatMap((hop) => [{ ...hop, depth, call: hop.outbound ?? hop.inbound }, ...flatten(hop.children, depth + 1)]);

function waterfall(rows) {
  if (!rows.length) return w.empty(t("No sidecar holds this trace any longer."));
  const start = Math.min(...rows.map(({ call }) => call.started));
  const total = Math.max(...rows.map(({ call }) => call.started + call.seconds)) - start || 1;
  const span = (tone, at, seconds) => seconds > 0 && w.bar(tone, Math.max(0, at - start) / total, seconds / total);
  const track = ({ call, inbound }) =>
    h(
      "div.track",
      {},
      span(call.code === "ok" ? "good" : "bad", call.started, call.seconds),
      span("routing", call.started, call.routed?.seconds),
      call.failed_attempts?.map((attempt) => span("bad", call.started + attempt.offset, attempt.seconds)),
      span("warning", inbound?.started, inbound?.queue_seconds),
    );
  const remarks = ({ call, inbound, slowest, self_seconds }) => [
    slowest && rows.length > 1 && t("Slowest hop: {0} of its own", duration(self_seconds)),
    inbound?.queue_seconds >= 0.001 && t("Queued for {0}", duration(inbound.queue_seconds)),
    ...(call.failed_attempts ?? []).map((attempt) => t("Retried after {0}", attempt.code)),
    call.replayed && t("Replayed"),
  ];
  const name = ({ call, depth }) =>
    h(
      "div",
      { style: { paddingLeft: `${depth * 18}px` } },
      call.agent ? w.agentLink(call.namespace, call.agent) : t("No target"),
      h("small", {}, call.capability),
    );
  const columns = [
    [t("Agent"), name],
    [`0 – ${duration(total)}`, (row) => [track(row), h("small", {}, remarks(row).filter(Boolean).join(" · "))]],
    [t("Result"), ({ call }) => w.codeBadge(call)],
    [t("Duration"), ({ call }) => duration(call.seconds), "number"],
    [t("Tokens"), ({ call }) => count(call.input_tokens + call.output_tokens), "number"],
  ];
  const legend = { routing: t("Routing"), warning: t("Queued"), good: t("Running"), bad: t("Failed") };
  return [
    h("div.waterfall", {}, w.table(columns, rows)),
    h("div.row.legend", {}, Object.entries(legend).map(([tone, text]) => w.badge(tone, text))),
  ];
}

const routing = ({ call }) =>
  w.card(call.agent ? t("Why it went to {0}", call.agent) : t("Why it went nowhere"), decisionView(call.routed.decision));
