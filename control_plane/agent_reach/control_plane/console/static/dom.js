// Builds elements. Strings become text nodes, so nothing that an agent wrote is ever parsed as markup.

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

// For parts that are redrawn as data comes: whoever is on one of their links stays on it.
export function refill(element, ...children) {
  const links = () => [...element.querySelectorAll("a")];
  const href = links().includes(document.activeElement) && document.activeElement.href;
  const same = () => links().filter((link) => link.href === href);
  const position = same().indexOf(document.activeElement);
  fill(element, ...children);
  (same()[position] ?? same()[0])?.focus({ preventScroll: true });
}

export function form(onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h("form.row", { onsubmit }, children);
}
