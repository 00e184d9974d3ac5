// English is written in the code, and is the key to each translation.

import chinese from "./chinese.js";

export const language = () => localStorage.language ?? (navigator.language.startsWith("zh") ? "zh" : "en");

export function t(text, ...values) {
  const translated = language() === "zh" && Object.hasOwn(chinese, text) ? chinese[text] : text;
  return translated.replace(/\{(\d)\}/g, (whole, index) => values[index] ?? whole);
}
