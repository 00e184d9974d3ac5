import { get } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { count, fullName, percent } from "../format.js";
import { agentsOf, success, sum, toneOf, worstFirst } from "../health.js";
import { t } from "../language.js";
import { live } from "../live.js";
import { drawHeat, drawMap } from "../map_charts.js";
import { Chart } from "../plot.js";
import * as w from "../widgets.js";

const MOST_DRAWN = 20;

export default function map(page) {
  const open = ({ customdata }) => customdata?.name && location.assign(w.address("agent", customdata));
  const flows = new Chart(t("Who calls whom"), page.signal, open);
  const heat = new Chart(t("Success by minute"), page.signal, open);
  const [figures, links, flowsNote, heatNote] = [h("div.figures"), h("div"), h("p.muted"), h("p.muted")];
  const filter = w.field(t("Filter by agent or namespace"), { type: "search", oninput: () => last && draw(last) });
  let last;

  async function draw(data) {
    last = data;
    const matches = (namespace, name) => `${namespace}/${name}`.toLowerCase().includes(filter.value.toLowerCase());
    const everyone = agentsOf(data);
    const agents = everyone.filter((one) => matches(one.namespace, one.agent));
    const called = agents.filter((one) => one.calls);
    const edges = data.traffic.edges
      .filter((e) => e.agent && e.calls && (matches(e.namespace, e.agent) || matches(e.caller_namespace, e.caller)))
      .map((edge) => ({ ...edge, tone: toneOf(success(edge)) }))
      .sort(worstFirst);
    const quiet = everyone.length
      ? t("No calls in this period. They show here as they happen.")
      : t("No agents yet. Add one with: reachctl register -f agent.yaml");
    const cut = ({ length }) => length > MOST_DRAWN && t("The least healthy and busiest {0} of {1}. Filter to see others.", MOST_DRAWN, length);
    const byName = (a, b) => fullName(a.namespace, a.agent).localeCompare(fullName(b.namespace, b.agent));
    const drawn = edges.slice(0, MOST_DRAWN);
    fill(page.status, w.notes(data.traffic.notes));
    fill(figures, totals(agents));
    fill(flowsNote, cut(edges));
    fill(heatNote, cut(called));
    refill(links, edgeTable(drawn));
    await Promise.all([
      edges.length ? drawMap(flows, drawn.toSorted(byName), everyone) : flows.clear(quiet),
      called.length ? drawHeat(heat, called.slice(0, MOST_DRAWN), data.now, data.traffic.window) : heat.clear(quiet),
    ]);
  }

  const refresh = live(page, () => get("overview", { window: w.windowSeconds() }), draw);
  return [
    h("div.row", {}, h("h1", {}, t("Map")), filter, w.windowChoice(refresh)),
    page.status,
    figures,
    h(
      "div.columns",
      {},
      w.card(t("Who calls whom"), flows.element, legend(), flowsNote),
      w.card(t("Success by minute"), heat.element, legend(), heatNote),
    ),
    w.card(null, h("details", {}, h("summary", {}, t("The map as a table")), links)),
  ];
}

function totals(agents) {
  const all = { calls: sum(agents, "calls"), failures: sum(agents, "failures") };
  const failing = agents.filter((one) => one.tone === "bad").length;
  return [
    w.figure(t("Agents"), count(agents.length)),
    w.figure(t("Failing"), count(failing), failing && "bad"),
    w.figure(t("Calls"), count(all.calls)),
    w.figure(t("Success"), percent(success(all)), toneOf(success(all))),
    w.figure(t("Tokens"), count(sum(agents, "tokens"))),
  ];
}

const legend = () =>
  h("div.row.legend", {}, w.badge("good", "≥ 95%"), w.badge("warning", "90–95%"), w.badge("bad", "< 90%"));

function edgeTable(edges) {
  const columns = [
    [t("Caller"), (edge) => (edge.caller ? w.agentLink(edge.caller_namespace, edge.caller) : t("Other callers"))],
    [t("Agent"), (edge) => w.agentLink(edge.namespace, edge.agent)],
    [t("Calls"), (edge) => count(edge.calls), "number"],
    [t("Success"), (edge) => w.badge(edge.tone, percent(success(edge))), "number"],
  ];
  return w.table(columns, edges, t("No calls"));
}
