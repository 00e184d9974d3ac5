import { language } from "./language.js";

export const count = (number) =>
  number.toLocaleString(language(), { notation: number < 1e5 ? "standard" : "compact" });

// Rounded down, so that 100% means no failure at all.
export const percent = (share) => (share == null ? "–" : `${Math.floor(share * 1000 + 1e-9) / 10}%`);

export const duration = (seconds) =>
  seconds < 1 ? `${+(seconds * 1000).toPrecision(3)} ms` : `${+seconds.toPrecision(3)} s`;

export const moment = (seconds) =>
  new Date(seconds * 1000).toLocaleString(language(), { dateStyle: "short", timeStyle: "medium", hour12: false });

export const clock = (seconds) => new Date(seconds * 1000).toTimeString().slice(0, 5);

export const fullName = (namespace, name) => (namespace && namespace !== "default" ? `${namespace}/${name}` : name);
