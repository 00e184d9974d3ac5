import { api, get } from "../api.js";
import { decisionView } from "../decision.js";
import { fill, form, h } from "../dom.js";
import { fullName, moment } from "../format.js";
import { t } from "../language.js";
import * as w from "../widgets.js";

export default function playground({ viewer, status }) {
  const mayTeach = viewer.role !== "read";
  const words = w.field(t("A request, in plain words"), { class: "grow", required: true });
  const caller = w.field(t("Caller's namespace"));
  const result = h("div", {}, w.empty(t("Type a request to see who would get it, and why. No agent is called.")));
  const taught = h("div");
  let asked;

  async function route() {
    const question = asked;
    const decision = await api("POST", "route", question);
    if (question !== asked) return;
    const mark = ({ namespace, agent, capability }) =>
      w.button(t("This is right"), () => teach({ query: question.query, namespace, agent, capability }));
    const none = w.button(t("Nothing should match"), () => teach({ query: question.query, capability: null }));
    fill(result, decisionView(decision, ...(mayTeach ? [[t("Feedback"), mark]] : [])), mayTeach && none);
  }

  async function listFeedback() {
    const columns = [
      [t("Request"), (one) => one.query],
      [t("Goes to"), (one) => (one.capability ? [one.capability, h("small", {}, fullName(one.namespace, one.agent ?? ""))] : t("None"))],
      [t("Time"), (one) => moment(one.given_at)],
      ["", (one) => mayTeach && w.button(t("Undo"), () => undo(one.id)), "number"],
    ];
    fill(taught, w.table(columns, await get("feedback"), t("No feedback yet.")));
  }

  async function changed(message) {
    await Promise.all([listFeedback(), asked && route()]);
    fill(status, w.notice("good", message));
    words.focus();
  }

  const teach = w.reporting(status, (label) => api("POST", "feedback", label).then(() => changed(t("Feedback saved."))));
  const undo = w.reporting(status, (id) => api("DELETE", `feedback?id=${id}`).then(() => changed(t("Feedback undone."))));
  const submit = w.reporting(status, () => {
    asked = { query: words.value, caller_namespace: caller.value.trim() };
    fill(result, w.empty(t("Routing…")));
    return route().catch((error) => {
      fill(result, w.empty(t("No candidates.")));
      throw error;
    });
  });
  w.reporting(status, listFeedback)();
  return [
    h("h1", {}, t("Playground")),
    form(submit, words, caller, h("button.primary", {}, t("Route"))),
    status,
    w.card(t("Scores"), result),
    w.card(t("Recent feedback"), taught),
  ];
}
