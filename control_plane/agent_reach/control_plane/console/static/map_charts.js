// The map of who calls whom, and the success heat map.

import { clock, count, fullName, percent } from "./format.js";
import { keyOf, success } from "./health.js";
import { t } from "./language.js";
import { asLabel, colour, minutesUpTo } from "./plot.js";

const label = (text) => asLabel(text.length > 32 ? `${text.slice(0, 14)}…${text.slice(-17)}` : text);

export function drawMap(chart, edges, agents) {
  const tones = new Map(agents.map((agent) => [keyOf(agent.namespace, agent.agent), agent.tone]));
  const nodes = new Map();
  function node(namespace, name) {
    const key = name ? keyOf(namespace, name) : "";
    if (!nodes.has(key)) nodes.set(key, { index: nodes.size, namespace, name, tone: tones.get(key) ?? "idle" });
    return nodes.get(key).index;
  }
  const link = {
    source: edges.map((edge) => node(edge.caller_namespace, edge.caller)),
    target: edges.map((edge) => node(edge.namespace, edge.agent)),
    value: edges.map((edge) => Math.log2(1 + edge.calls)), // so that a quiet link shows beside a busy one
    color: edges.map((edge) => `${colour(`${edge.tone}-fill`)}${edge.tone === "good" ? "44" : "88"}`),
    customdata: edges.map((edge) => t("{0} calls, {1} succeeded", count(edge.calls), percent(success(edge)))),
    hovertemplate: "%{source.label} → %{target.label}<br>%{customdata}<extra></extra>",
  };
  const all = [...nodes.values()];
  const trace = {
    type: "sankey",
    arrangement: "fixed",
    textfont: { shadow: "none" },
    link,
    node: {
      label: all.map(({ namespace, name }) => (name ? label(fullName(namespace, name)) : t("Other callers"))),
      color: all.map(({ tone }) => colour(`${tone}-fill`)),
      customdata: all.map(({ namespace, name }) => ({ namespace, name })),
      hovertemplate: "%{label}<extra></extra>",
      line: { width: 0 },
      thickness: 10,
      pad: 12,
    },
  };
  return chart.draw([trace], { height: heightFor(edges.length) });
}

export function drawHeat(chart, agents, now, seconds) {
  const starts = minutesUpTo(now, seconds);
  const cells = agents.map(({ minutes }) => starts.map((at) => minutes.find((m) => m.start === at) ?? { calls: 0 }));
  const [idle, bad, warning, good] = ["page", "bad-fill", "warning-fill", "good-fill"].map(colour);
  const level = (share) => (share == null ? 0 : share < 0.9 ? 1 : share < 0.95 ? 2 : 3);
  const describe = (cell) =>
    cell.calls ? t("{0} calls, {1} succeeded", count(cell.calls), percent(success(cell))) : t("No calls");
  const rows = agents.map((_, index) => index);
  const trace = {
    type: "heatmap",
    x: starts.map(clock),
    y: rows,
    z: cells.map((row) => row.map((cell) => level(success(cell)))),
    text: cells.map((row) => row.map(describe)),
    customdata: agents.map(({ namespace, agent }) => starts.map(() => ({ namespace, name: agent }))),
    hovertemplate: "%{x} · %{text}<extra></extra>",
    zmin: 0,
    zmax: 3,
    colorscale: [idle, bad, warning, good].map((fill, index) => [index / 3, fill]),
    showscale: false,
    xgap: 2,
    ygap: 2,
  };
  const ticktext = agents.map((agent) => `${label(fullName(agent.namespace, agent.agent))} `);
  return chart.draw([trace], {
    height: Math.min(heightFor(agents.length), 40 + agents.length * 44),
    xaxis: { nticks: 6, ticks: "" },
    yaxis: { autorange: "reversed", showgrid: false, tickvals: rows, ticktext, ticks: "" },
  });
}

const heightFor = (rows) => Math.max(340, rows * 21);
