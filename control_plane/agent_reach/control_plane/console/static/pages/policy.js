// Edit, review, apply. The server refuses an edit that began from an older revision.

import { api, get } from "../api.js";
import { fill, form, h } from "../dom.js";
import { moment } from "../format.js";
import { t } from "../language.js";
import * as w from "../widgets.js";

export default function policy({ viewer, status }) {
  const title = h("h1", {}, t("Policy"));
  if (viewer.role === "join") return [title, w.card(null, w.empty(t("This token may not read the policy.")))];
  const mayEdit = viewer.role === "admin";
  const editor = h("textarea", { "aria-label": t("Policy"), spellcheck: "false", readonly: !mayEdit, oninput: keepDraft });
  const [heading, history, verdict] = [h("h2"), h("div"), h("div", { tabindex: -1 })];
  const act = (action) => w.reporting(status, action);
  let basedOn;
  let current;

  // A draft outlives a change of page, language or theme.
  function keepDraft() {
    sessionStorage.draft = JSON.stringify({ revision: basedOn, text: editor.value });
    fill(verdict, w.empty(t("Review your changes to see them here.")));
  }

  function edit({ revision, text }) {
    [basedOn, editor.value] = [revision, text];
    fill(heading, revision ? t("Revision {0}", revision) : t("The defaults"));
  }

  async function loadLatest() {
    edit(await get("policy"));
    delete sessionStorage.draft;
    await listHistory();
  }

  async function listHistory() {
    if (!mayEdit) return;
    const kept = await get("policy/history");
    current = kept[0]?.revision ?? 0;
    const action = ({ revision }) =>
      revision === current ? w.badge("good", t("In force")) : w.button(t("Roll back"), act(() => rollBack(revision)));
    const columns = [
      [t("Revision"), (one) => one.revision],
      [t("Time"), (one) => (one.revision ? moment(one.applied_at) : "–")],
      [t("Note"), (one) => one.note],
      ["", action, "number"],
    ];
    fill(history, w.table(columns, [...kept, { revision: 0, note: t("The defaults") }]));
  }

  async function rollBack(revision) {
    const { text } = await get("policy", { revision });
    await listHistory();
    await review({ text, based_on: current }, `rolled back to revision ${revision}`);
  }

  async function review(wanted, suggestedNote = "") {
    const { revision, changes, theirs } = await api("POST", "policy/review", wanted);
    const note = w.field(t("Why, for the history"), { class: "grow", value: suggestedNote, maxlength: 400 });
    const submit = act(() => apply(wanted, note.value));
    if (revision === wanted.based_on) {
      fill(verdict, diff(changes), changes.length > 0 && form(submit, note, h("button.primary", {}, t("Apply"))));
    } else {
      fill(
        verdict,
        w.notice("warning", t("Someone has applied revision {0} meanwhile. Load the latest, and make your changes again.", revision)),
        [h("h3", {}, t("Their changes")), diff(theirs), h("h3", {}, t("Your changes")), diff(changes)],
      );
      await listHistory();
    }
    verdict.focus();
  }

  async function apply(wanted, note) {
    try {
      const { revision } = await api("PUT", "policy", { ...wanted, note });
      await loadLatest();
      fill(verdict, w.notice("good", t("Revision {0} is in force.", revision))).focus();
    } catch (error) {
      if (error.status !== 409) throw error;
      await review(wanted);
    }
  }

  fill(verdict, w.empty(t("Review your changes to see them here.")));
  if (mayEdit && sessionStorage.draft) edit(JSON.parse(sessionStorage.draft));
  act(basedOn === undefined ? loadLatest : listHistory)();
  if (!mayEdit) return [title, status, w.card(null, heading, editor, h("p.muted", {}, t("Only the admin token can change the policy.")))];
  const buttons = form(
    act(() => review({ text: editor.value, based_on: basedOn })),
    h("button.primary", {}, t("Review changes")),
    w.button(t("Load the latest"), act(loadLatest)),
  );
  const side = h("div.stack", {}, w.card(t("Changes"), verdict), w.card(t("History"), history));
  return [title, status, h("div.columns", {}, w.card(null, heading, editor, buttons), side)];
}

function diff(changes) {
  const value = (tag, side) => (change) => h(tag, {}, h("code", {}, JSON.stringify(change[side])));
  const columns = [
    [t("Key"), (change) => h("code", {}, change.key)],
    [t("Before"), value("del", "from")],
    [t("After"), value("ins", "to")],
  ];
  return w.table(columns, changes, t("No changes."));
}
