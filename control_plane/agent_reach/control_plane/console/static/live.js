// Keeps a page current while it is in view.

import { fill } from "./dom.js";
import { t } from "./language.js";
import { notice } from "./widgets.js";

const PAUSE_MS = 3000;

// Returns a function that loads again at once. An answer that a later request has overtaken is dropped.
export function live({ signal, status }, load, draw) {
  let timer;
  let latest = 0;
  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted || (document.hidden && latest)) return;
    const turn = ++latest;
    const isWanted = () => turn === latest && !signal.aborted;
    try {
      const data = await load();
      if (isWanted()) {
        fill(status);
        await draw(data);
      }
    } catch (error) {
      if (isWanted()) fill(status, notice("bad", t(error.message)));
    }
    if (isWanted()) timer = setTimeout(refresh, PAUSE_MS);
  }
  document.addEventListener("visibilitychange", refresh, { signal });
  refresh();
  return refresh;
}
