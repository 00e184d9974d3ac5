import { get } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { count, percent } from "../format.js";
import { agentsOf, success, worstFirst } from "../health.js";
import { t } from "../language.js";
import { live } from "../live.js";
import * as w from "../widgets.js";

const PAGE = 50;
const ORDERS = {
  health: worstFirst,
  calls: (a, b) => b.calls - a.calls,
  tokens: (a, b) => b.tokens - a.tokens,
  name: (a, b) => a.agent.localeCompare(b.agent),
};

export default function agents(page) {
  const [list, tally] = [h("div"), h("span.muted")];
  const filter = w.field(t("Filter by agent or capability"), { type: "search", oninput: draw });
  const orders = { health: t("Least healthy first"), calls: t("Most calls"), tokens: t("Most tokens"), name: t("By name") };
  const options = Object.entries(orders).map(([value, text]) => h("option", { value }, text));
  const order = h("select", { "aria-label": t("Order"), onchange: draw }, options);
  const more = w.button(t("Show more"), () => {
    shown += 2 * PAGE;
    draw();
  });
  more.hidden = true;
  let everyone = [];
  let shown = PAGE;

  function draw() {
    const matches = (one) =>
      [`${one.namespace}/${one.agent}`, ...one.offers].some((text) => text.toLowerCase().includes(filter.value.toLowerCase()));
    const found = everyone.filter(matches).sort(ORDERS[order.value]);
    const none = everyone.length ? t("Nothing matches.") : t("No agents yet. Add one with: reachctl register -f agent.yaml");
    refill(list, w.table(columns(), found.slice(0, shown), none));
    more.hidden = found.length <= shown;
    fill(tally, !more.hidden && t("{0} of {1}", shown, found.length));
  }

  const refresh = live(page, () => get("overview", { window: w.windowSeconds() }), (data) => {
    everyone = agentsOf(data);
    fill(page.status, w.notes(data.traffic.notes));
    draw();
  });
  return [
    h("div.row", {}, h("h1", {}, t("Agents")), filter, order, w.windowChoice(refresh)),
    page.status,
    w.card(null, list, h("div.row", {}, more, tally)),
  ];
}

const columns = () => [
  [t("Agent"), (one) => w.agentLink(one.namespace, one.agent)],
  [t("Health"), (one) => w.healthBadge(one.tone)],
  [t("Capabilities"), ({ offers }) => offers.slice(0, 3).join(", ") + (offers.length > 3 ? ` +${offers.length - 3}` : "")],
  [t("Instances up"), (one) => `${one.healthy} / ${one.instances}`, "number"],
  [t("Calls"), (one) => count(one.calls), "number"],
  [t("Success"), (one) => percent(success(one)), "number"],
  [t("Tokens"), (one) => count(one.tokens), "number"],
  [t("Open breakers"), (one) => one.open_breakers.length || "–", "number"],
];
