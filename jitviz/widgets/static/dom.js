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
  // JupyterLab 4.1 and later bind bare keys, such as x to cut the cell, to whatever has the focus.
  root.addEventListener("keydown", (event) => {
    const runsTheCell = event.key === "Enter" && event.shiftKey;
    if (!(event.ctrlKey || event.metaKey || runsTheCell)) event.stopPropagation();
  });
  el.style.minWidth = "0";
  el.append(root);
  return root;
}

const LONGEST_REST_MS = 2000;
const drawing = { due: new Set(), isBusy: false };

/**
 * Draw only the latest state, and then rest for as long as that took. Were each update drawn, a
 * slow browser would fall ever further behind a kernel that sends them at its own pace.
 */
function drawSoon(draw) {
  if (draw) drawing.due.add(draw);
  if (drawing.isBusy || !drawing.due.size) return;
  drawing.isBusy = true;
  queueMicrotask(() => {
    const began = performance.now();
    const goOn = () => {
      drawing.isBusy = false;
      drawSoon();
    };
    const rest = () => {
      setTimeout(goOn, Math.min(performance.now() - began, LONGEST_REST_MS));
    };
    const due = [...drawing.due];
    drawing.due.clear();
    requestAnimationFrame(() => setTimeout(rest)); // once the frame is painted
    for (const each of due) each();
  });
}

/** Call `show` now, and soon after one of the traits changes, until `signal` aborts. */
export function follow(model, signal, traits, show) {
  const draw = () => signal.aborted || show();
  const changed = () => drawSoon(draw);
  for (const trait of traits) {
    model.on(`change:${trait}`, changed);
    signal.addEventListener("abort", () => model.off(`change:${trait}`, changed));
  }
  show();
}

/** Hand each click on an element with `data-action` to `act`. */
export function onAction(root, act) {
  root.addEventListener("click", (event) => {
    const source = event.target.closest("[data-action]");
    if (source && !source.disabled) act(source.dataset.action, source.dataset.value ?? null, source, event);
  });
}

/** Have the browser save bytes that came from the kernel. */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  const link = element("a", { href, download: name, hidden: true });
  document.body.append(link); // VS Code takes over a download only if the click reaches the page
  link.click();
  link.remove();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
