import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { clock, count, duration, fullName, percent } from "../format.js";
import { success, summarise, toneOf } from "../health.js";
import { t } from "../language.js";
import { live } from "../live.js";
import { Chart, colour, minutesUpTo } from "../plot.js";
import * as w from "../widgets.js";

const PAGE = 100;
const BARS = { height: 220, barmode: "stack", yaxis: { rangemode: "tozero", nticks: 5 } };

export default function agent(page) {
  const { namespace = "", name = "" } = page.query;
  const volume = new Chart(t("Calls by minute"), page.signal);
  const latency = new Chart(t("Latency"), page.signal);
  const [figures, tables] = [h("div.figures"), h("div.columns")];
  const capabilities = h("div");
  let shown = PAGE;
  const more = w.button(t("Show more"), () => {
    shown += 2 * PAGE;
    refresh();
  });
  more.hidden = true;

  async function draw({ now, instances, traffic, bounds }) {
    const seen = summarise(traffic.agents[0] ?? {});
    fill(page.status, w.notes(traffic.notes));
    fill(figures, totals(seen));
    const offered = [...new Map(instances.flatMap((one) => one.capabilities).map((one) => [one.name, one])).values()];
    fill(capabilities, capabilityTable(offered.slice(0, shown), seen));
    more.hidden = offered.length <= shown;
    fill(tables, w.card(t("Instances"), instanceTable(instances, seen)), w.card(t("Errors"), errorTable(seen)));
    if (!seen.calls) return [volume, latency].forEach((chart) => chart.clear(t("No calls")));
    const starts = minutesUpTo(now, traffic.window);
    const minutes = starts.map((at) => seen.minutes.find((minute) => minute.start === at) ?? { calls: 0, failures: 0 });
    const bars = (label, fillName, x, y) => ({ type: "bar", name: label, x, y, marker: { color: colour(fillName) } });
    const buckets = [...bounds.map((bound) => `≤ ${duration(bound)}`), `&gt; ${duration(bounds.at(-1))}`];
    await volume.draw(
      [
        bars(t("Success"), "good-fill", starts.map(clock), minutes.map((m) => m.calls - m.failures)),
        bars(t("Errors"), "bad-fill", starts.map(clock), minutes.map((m) => m.failures)),
      ],
      { ...BARS, xaxis: { nticks: 6 } },
    );
    await latency.draw([bars(t("Calls"), "accent", buckets, seen.latencies)], BARS);
  }

  const refresh = live(page, () => get("agent", { namespace, name, window: w.windowSeconds() }), draw);
  const calls = h("a", { href: w.address("calls", { namespace, agent: name }) }, t("Recent calls"));
  return [
    h("div.row", {}, h("h1", {}, fullName(namespace, name)), calls, w.windowChoice(refresh)),
    page.status,
    figures,
    h("div.columns", {}, w.card(t("Calls by minute"), volume.element), w.card(t("Latency"), latency.element)),
    w.card(t("Capabilities"), capabilities, more),
    tables,
  ];
}

const totals = (seen) => [
  w.figure(t("Calls"), count(seen.calls)),
  w.figure(t("Success"), percent(success(seen)), toneOf(success(seen))),
  w.figure(t("Tokens in / out"), `${count(seen.input_tokens ?? 0)} / ${count(seen.output_tokens ?? 0)}`),
  w.figure(t("Retries"), count(seen.retries ?? 0)),
  w.figure(t("Running / queued"), `${seen.running ?? 0} / ${seen.queued ?? 0}`),
];

function capabilityTable(offered, seen) {
  const calls = new Map(Object.entries(seen.capabilities ?? {}));
  const columns = [
    [t("Capability"), (one) => one.name],
    [t("Description"), (one) => one.description],
    [t("Effects"), (one) => one.effects],
    [t("Calls"), (one) => count(calls.get(one.name) ?? 0), "number"],
  ];
  return w.table(columns, offered, t("None"));
}

function instanceTable(instances, seen) {
  const statuses = { healthy: ["good", t("Healthy")], suspect: ["warning", t("Suspect")], unhealthy: ["bad", t("Failing")] };
  const isOpen = (one) => seen.open_breakers.includes(one.agent_id);
  const columns = [
    [t("Instance"), (one) => [h("code", {}, one.agent_id), h("small", {}, one.endpoint)]],
    [t("Version"), (one) => one.version || "–"],
    [t("Health"), (one) => w.badge(...statuses[one.status])],
    [t("Breaker"), (one) => (isOpen(one) ? w.badge("bad", t("Open")) : w.badge("good", t("Closed")))],
  ];
  return w.table(columns, instances, t("None"));
}

function errorTable({ codes = {} }) {
  const errors = Object.entries(codes).filter(([code]) => code !== "ok");
  const columns = [
    [t("Code"), ([code]) => h("code", {}, code)],
    [t("Calls"), ([, calls]) => count(calls), "number"],
  ];
  return w.table(columns, errors.sort((a, b) => b[1] - a[1]), t("None"));
}
