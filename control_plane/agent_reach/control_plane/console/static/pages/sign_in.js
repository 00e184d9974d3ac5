import { signIn } from "../api.js";
import { form, h } from "../dom.js";
import { t } from "../language.js";
import { field, reporting } from "../widgets.js";

export default function signInPage(status, onSignedIn) {
  const token = field(t("Token"), { type: "password", class: "grow", required: true, autocomplete: "off" });
  const submit = reporting(status, () => signIn({ token: token.value }).then(onSignedIn));
  return h(
    "section.card.narrow",
    {},
    h("h1", {}, t("Sign in")),
    h("p.muted", {}, t("Run this command to open the console signed in, or paste a token.")),
    h("p", {}, h("code", {}, "reachctl dashboard")),
    status,
    form(submit, token, h("button.primary", {}, t("Sign in"))),
  );
}
