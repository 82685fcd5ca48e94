// The saved page: one view to pan, zoom and inspect. It follows viewport.js in the same module.
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const viewport = new Viewport(part(".jv-canvas"), { select: inspect, toggle: inspect });

/** @param {string | null} id */
function inspect(id) {
  const template = part(`template[data-for="${CSS.escape(id ?? "root")}"]`);
  if (!template) return;
  part(".jv-inspector").innerHTML = template.innerHTML;
  viewport.mark(id, part(".jv-inspector details[open]")?.dataset.path?.split(" ") ?? []);
}

document.addEventListener("click", (event) => {
  const { action, value } = /** @type {HTMLElement} */ (event.target).dataset;
  if (action === "fit") viewport.fit();
  if (action === "reveal") inspect(value);
});
inspect(null);
viewport.showStart();
