/**
 * An element. Children that are strings become text, never markup.
 * @param {string} tag
 * @param {Record<string, any>} attributes
 * @param {...(Node | string)} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children);
  return made;
}

/** The root of a view. Jupyter's shortcuts and its formula renderer are kept out of it. */
export function mount(el, className, markup) {
  const root = element("div", {
    class: `jv-theme jv-live ${className} tex2jax_ignore mathjax_ignore`,
    "data-lm-suppress-shortcuts": "true",
  });
  root.innerHTML = markup;
  el.style.minWidth = "0";
  el.append(root);
  return root;
}

/** Call `show` now, and whenever one of the traits changes, until `signal` aborts. */
export function follow(model, signal, traits, show) {
  for (const trait of traits) {
    model.on(`change:${trait}`, show);
    signal.addEventListener("abort", () => model.off(`change:${trait}`, show));
  }
  show();
}

/** Hand each click on an element with `data-action` to `act`. */
export function onAction(root, act) {
  root.addEventListener("click", (event) => {
    const source = event.target.closest("[data-action]");
    if (source && !source.disabled) act(source.dataset.action, source.dataset.value ?? null);
  });
}

/** Have the browser save bytes that came from the kernel. */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
