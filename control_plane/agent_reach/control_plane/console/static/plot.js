// Draws with Plotly in the page's theme. The library is large, so only a page with a chart loads it.

import { fill, h } from "./dom.js";
import { empty } from "./widgets.js";

let loading;

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Plotly reads some markup in its labels.
export const asLabel = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function plotly() {
  loading ??= new Promise((resolve, reject) => {
    const onerror = () => {
      loading = undefined;
      reject(new Error("The control plane does not answer. Check that it is running."));
    };
    document.head.append(h("script", { src: "plotly.js", onload: () => resolve(window.Plotly), onerror }));
  });
  return loading;
}

export class Chart {
  #canvas;
  #drawn;

  constructor(label, signal, onClick) {
    this.element = h("div");
    this.#canvas = h("div", { role: "img", "aria-label": label });
    this.onClick = onClick;
    signal.addEventListener("abort", () => window.Plotly?.purge(this.#canvas));
  }

  clear(text) {
    fill(this.element, empty(text));
  }

  async draw(traces, { xaxis, yaxis, ...layout }) {
    const library = await plotly();
    const wanted = JSON.stringify([traces, layout, xaxis, yaxis]);
    if (!this.element.isConnected || (this.#canvas.isConnected && wanted === this.#drawn)) return;
    this.#drawn = wanted;
    this.#canvas.style.height = `${layout.height}px`;
    if (!this.#canvas.isConnected) fill(this.element, this.#canvas);
    const axis = { automargin: true, fixedrange: true, gridcolor: colour("line"), zeroline: false };
    const themed = {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: "system-ui, sans-serif", size: 12, color: colour("text") },
      margin: { t: 8, r: 8, b: 8, l: 8 },
      showlegend: false,
      xaxis: { ...axis, type: "category", showgrid: false, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    };
    await library.react(this.#canvas, traces, themed, { displayModeBar: false, responsive: true });
    this.#canvas.removeAllListeners?.("plotly_click");
    this.#canvas.on?.("plotly_click", ({ points }) => this.onClick?.(points[0]));
  }
}

// The start of each minute in the window, oldest first.
export function minutesUpTo(now, seconds) {
  const last = Math.floor(now / 60) * 60;
  return Array.from({ length: seconds / 60 }, (_, index) => last - seconds + (index + 1) * 60);
}
