// The bar at the top: pages, who is signed in, language and theme.

import { leave } from "./api.js";
import { fill, h } from "./dom.js";
import { language, t } from "./language.js";
import { button } from "./widgets.js";

const theme = () => localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function drawHeader(section, viewer, redraw) {
  document.documentElement.lang = language();
  document.documentElement.dataset.theme = theme();
  const sections = {
    map: t("Map"),
    agents: t("Agents"),
    calls: t("Calls"),
    playground: t("Playground"),
    policy: t("Policy"),
  };
  const link = ([name, text]) => h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, text);
  const toggle = (setting, value, text) => {
    const onclick = async () => {
      localStorage[setting] = value;
      await redraw();
      document.getElementById(setting).focus();
    };
    return h("button", { id: setting, onclick }, text);
  };
  const roles = { admin: t("Admin"), join: t("Member"), read: t("Read-only") };
  document.title = viewer ? `${sections[section]} · Agent-Reach` : "Agent-Reach";
  fill(
    document.querySelector("header"),
    h("strong", {}, h("img", { src: "icon.svg", alt: "", width: 22 }), "Agent-Reach"),
    h("nav", {}, viewer && Object.entries(sections).map(link)),
    viewer && h("span.muted", {}, `${roles[viewer.role]} · ${viewer.scope || t("whole mesh")}`),
    language() === "zh" ? toggle("language", "en", "English") : toggle("language", "zh", "中文"),
    theme() === "dark" ? toggle("theme", "light", t("Light")) : toggle("theme", "dark", t("Dark")),
    viewer && button(t("Sign out"), leave),
  );
}
