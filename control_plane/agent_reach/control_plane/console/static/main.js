// Shows the page that the address names.

import { get, isSignedIn, signIn } from "./api.js";
import { fill } from "./dom.js";
import { drawHeader } from "./header.js";
import { t } from "./language.js";
import agent from "./pages/agent.js";
import agents from "./pages/agents.js";
import calls from "./pages/calls.js";
import chain from "./pages/chain.js";
import map from "./pages/map.js";
import playground from "./pages/playground.js";
import policy from "./pages/policy.js";
import signInPage from "./pages/sign_in.js";
import { messages, notice } from "./widgets.js";

const PAGES = { map, agents, agent, calls, chain, playground, policy };
const SECTIONS = { agent: "agents", chain: "calls" };
const main = document.querySelector("main");
let leaving;

async function show() {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const [, named, search] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const name = Object.hasOwn(PAGES, named) ? named : "map";
  const query = Object.fromEntries(new URLSearchParams(search));
  const status = messages();
  let viewer;
  try {
    if (query.ticket) {
      history.replaceState(null, "", "#/map");
      await signIn({ ticket: query.ticket });
    }
    if (isSignedIn()) viewer = await get("viewer");
  } catch (error) {
    fill(status, notice("bad", t(error.message)));
  }
  if (signal.aborted) return;
  drawHeader(SECTIONS[name] ?? name, viewer, show);
  fill(main, viewer ? PAGES[name]({ query, viewer, signal, status }) : signInPage(status, show));
}

addEventListener("hashchange", () => show().then(() => main.focus({ preventScroll: true })));
addEventListener("signedout", show);
show();
