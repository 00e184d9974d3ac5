// Sums traffic up, and judges it by the thresholds of the alert rules.

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

export const success = ({ calls, failures }) => (calls ? 1 - failures / calls : null);

export const toneOf = (share) => (share == null ? "idle" : share < 0.9 ? "bad" : share < 0.95 ? "warning" : "good");

export const keyOf = (namespace, agent) => JSON.stringify([namespace, agent]);

const URGENCY = { bad: 0, warning: 1, good: 2, idle: 3 };

export const worstFirst = (a, b) => URGENCY[a.tone] - URGENCY[b.tone] || b.calls - a.calls;

export function summarise(agent) {
  const { minutes = [], open_breakers = [], statuses = {} } = agent;
  const totals = { calls: sum(minutes, "calls"), failures: sum(minutes, "failures"), tokens: sum(minutes, "tokens") };
  const instances = Object.values(statuses).reduce((a, b) => a + b, 0);
  const healthy = statuses.healthy ?? 0;
  let tone = toneOf(success(totals));
  if (open_breakers.length || (instances && !healthy)) tone = "bad";
  else if (healthy < instances && tone !== "bad") tone = "warning";
  return { offers: [], ...agent, minutes, open_breakers, ...totals, instances, healthy, tone };
}

// Every agent that is registered or was called.
export function agentsOf({ registered, traffic }) {
  const agents = new Map();
  for (const part of [...registered, ...traffic.agents]) {
    const key = keyOf(part.namespace, part.agent);
    if (part.agent) agents.set(key, { ...agents.get(key), ...part });
  }
  return [...agents.values()].map(summarise).sort(worstFirst);
}
