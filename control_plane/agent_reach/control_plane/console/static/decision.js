// A routing decision: each candidate's score, and why it lost.

import { h } from "./dom.js";
import { t } from "./language.js";
import { agentLink, badge, bar, notes, notice, table } from "./widgets.js";

export function decisionView({ selected, candidates, threshold, refusal, notes: remarks }, ...moreColumns) {
  const won = (one) => ["namespace", "agent", "capability"].every((key) => one[key] === selected?.[key]);
  const parts = (one) => Object.entries(one.parts ?? {}).filter(([, value]) => value).sort().map(([name, value]) => `${name} ${+value.toFixed(2)}`);
  const columns = [
    [t("Agent"), (one) => agentLink(one.namespace, one.agent)],
    [t("Capability"), (one) => one.capability],
    [t("Score"), (one) => one.score.toFixed(3), "number"],
    [t("Made of"), (one) => [
      h("div.track", {}, bar(won(one) ? "good" : "idle", 0, Math.max(0, one.score))),
      h("small", {}, parts(one).join(" · ")),
    ]],
    [t("Verdict"), (one) => (won(one) ? badge("good", t("Chosen")) : h("span.muted", {}, one.rejected_reason))],
    ...moreColumns,
  ];
  return [
    refusal && notice("warning", refusal === "no_route" ? t("Nothing fits well enough.") : t("Several fit equally well.")),
    notes(remarks),
    table(columns, candidates, t("No candidates.")),
    threshold != null && h("p.muted", {}, t("A capability needs a similarity of {0} to fit.", threshold.toFixed(3))),
  ];
}
