import { Viewport } from "../../render/templates/viewport.js";
import { sendAction, showConnection, watchConnection } from "./connection.js";
import { keepSavedCopy } from "./saved_copy.js";
import { download, element, follow, mount, onAction } from "./dom.js";

const EXPLORER = `
<div class="jv-bar">
  <select data-send="choose" aria-label="graph"></select>
  <select data-send="compare" aria-label="compare with"></select>
  <input class="jv-search" type="search" aria-label="search"
    placeholder="Search: op, module, name=value">
  <button data-action="zoom-out" aria-label="zoom out">−</button>
  <button data-action="zoom-in" aria-label="zoom in">+</button>
  <button data-action="fit">Fit</button>
  <button data-action="download">Save SVG</button>
</div>
<div class="jv-bar">
  <nav class="jv-crumbs" aria-label="breadcrumbs"></nav>
  <label title="Colour each box by its share of the steady time" hidden><input type="checkbox" data-send="time">time</label>
  <label title="Work out requires_grad with grad mode on"><input type="checkbox" data-send="grad">grad on</label>
  <label><input type="checkbox" data-send="constants">constants as nodes</label>
  <label title="Argument checks, None tests, shape arithmetic, and code that cannot run">
    <input type="checkbox" data-send="plumbing"><span class="jv-plumbing-label"></span></label>
</div>
<div class="jv-alert jv-warnings"></div>
<div class="jv-alert jv-failure" role="alert"></div>
<div class="jv-stage">
  <div class="jv-canvas" tabindex="0" role="application" aria-label="graph"><div class="jv-sheet"></div></div>
  <aside class="jv-side">
    <div class="jv-list jv-changes" hidden></div>
    <div class="jv-list jv-hits" hidden></div>
    <div class="jv-actions"></div>
    <div class="jv-inspector"></div>
  </aside>
</div>
<div class="jv-legend"></div>`;

const KEYS =
  "Drag to pan, Ctrl+wheel to zoom, double-click to open. " +
  "Keys: arrows select, Enter opens, Backspace closes, / searches, f fits, Esc leaves.";

function fillSelect(select, choices, value, first) {
  const groups = new Map();
  select.replaceChildren(...(first ? [element("option", { value: "" }, first)] : []));
  const isGrouped = new Set(choices.map(([, , run]) => run)).size > 1;
  for (const [key, label, run] of choices) {
    if (isGrouped && !groups.has(run)) {
      groups.set(run, select.appendChild(element("optgroup", { label: run })));
    }
    const text = isGrouped ? `${label} (${run})` : label;
    (groups.get(run) ?? select).append(element("option", { value: key }, text));
  }
  select.value = value;
}

function fillList(list, content, action) {
  list.hidden = !content;
  if (!content) return;
  const rows = content.rows.map(({ action: ownAction, value, text, remark, current }) =>
    element(
      "button",
      {
        class: "jv-link",
        "data-action": ownAction ?? action,
        "data-value": value,
        "aria-current": current && "true",
      },
      text,
      element("span", { class: "jv-muted" }, remark ? ` ${remark}` : ""),
    ),
  );
  const scrolled = list.scrollTop;
  const note = (text) => (text ? [element("p", { class: "jv-muted" }, text)] : []);
  list.replaceChildren(element("h5", {}, content.title), ...note(content.above), ...rows, ...note(content.below));
  list.scrollTop = scrolled;
  const current = list.querySelector("[aria-current]");
  const offset = current ? current.offsetTop - list.offsetTop - list.scrollTop : 0;
  if (offset < 0 || offset > list.clientHeight - 30) list.scrollTop += offset - 30;
}

const LOCAL_CONTROLS = '[data-action="fit"], [data-action^="zoom-"]';

function initialize({ model }) {
  watchConnection(model);
  keepSavedCopy(model);
}

function render({ model, el }) {
  const life = new AbortController();
  const root = mount(el, "jv-explorer", EXPLORER);
  const part = (selector) => root.querySelector(selector);
  const send = (action, value) => sendAction(model, action, value);
  const viewport = new Viewport(part(".jv-canvas"), {
    select: (id) => send("select", id),
    toggle: (id) => send("toggle", id),
  });
  // A button that has the focus is replaced at the next paint, and the keys would go to the notebook.
  const focusGraph = () => part(".jv-canvas").focus({ preventScroll: true });
  const local = {
    fit: () => viewport.fit(),
    "zoom-in": () => viewport.zoom(1.25),
    "zoom-out": () => viewport.zoom(0.8),
  };
  let drawn = { svg: null, reveals: null };
  let wantsDownload = false;

  showConnection(root, life.signal, LOCAL_CONTROLS);
  part(".jv-legend").innerHTML = model.get("_legend");
  onAction(root, (action, value, source, event) => {
    wantsDownload ||= action === "download";
    if (local[action]) local[action]();
    else send(action, value);
    const isClicked = event.detail > 0; // whoever came by Tab stays where they are
    if (isClicked || document.activeElement?.closest(".jv-crumbs, .jv-side") || !root.contains(document.activeElement)) focusGraph();
  });
  root.addEventListener("click", ({ target, detail }) => {
    if (detail && target.closest("label")) setTimeout(focusGraph);
  });
  root.addEventListener("change", ({ target }) => {
    const value = target.type === "checkbox" ? target.checked : target.value;
    if (target.dataset.send) send(target.dataset.send, value);
  });
  part(".jv-search").addEventListener("keydown", (event) => {
    if (event.key === "Enter") send("search", event.target.value);
    if (event.key !== "Escape") return;
    event.preventDefault(); // the browser would clear the query, and its hits with it
    event.stopPropagation();
    focusGraph();
  });
  part(".jv-search").addEventListener("input", ({ target }) => target.value || send("search", ""));
  part(".jv-canvas").addEventListener("keydown", (event) => {
    if (event.key === "/") part(".jv-search").focus();
    else if (event.key === "Backspace") send("up");
    else return;
    event.preventDefault();
  });
  const markPath = (details) =>
    viewport.mark(model.get("_view").selected, details?.dataset.path.split(" ") ?? []);
  part(".jv-inspector").addEventListener("toggle", ({ target }) => target.open && markPath(target), true);
  const fillMenus = ({ choices, chosen, against }) => {
    const others = choices.filter(([key]) => key !== chosen);
    fillSelect(part('[data-send="choose"]'), choices, chosen);
    fillSelect(part('[data-send="compare"]'), others, against, "Compare with…");
    part('[data-send="compare"]').hidden = !others.length;
  };
  const onMessage = (message, buffers) => {
    // A choice that was refused changes no state, and must not stay in its menu.
    if (["choose", "compare"].includes(message.answered)) fillMenus(model.get("_view"));
    if (message.download && wantsDownload) download(message.download, buffers[0]);
    wantsDownload &&= !message.download;
  };
  model.on("msg:custom", onMessage);

  follow(model, life.signal, ["_failure"], () => (part(".jv-failure").textContent = model.get("_failure")));
  follow(model, life.signal, ["_svg", "_view"], () => {
    const [svg, view] = [model.get("_svg"), model.get("_view")];
    root.classList.toggle("jv-blank", !svg);
    if (!svg || !view.choices) return;
    const hadFocus = root.contains(document.activeElement);
    fillMenus(view);
    for (const name of ["time", "grad", "constants", "plumbing"]) part(`[data-send="${name}"]`).checked = view[name];
    part('[data-send="time"]').parentElement.hidden = view.time === null;
    part(".jv-plumbing-label").textContent = view.plumbingLabel;
    part(".jv-warnings").textContent = view.warnings;
    const link = (action, value, text, style) =>
      element("button", { class: style, "data-action": action, "data-value": value }, text);
    part(".jv-crumbs").replaceChildren(...view.crumbs.map(([id, text]) => link("crumb", id, text, "jv-link")));
    part(".jv-crumbs").scrollLeft = part(".jv-crumbs").scrollWidth;
    part(".jv-actions").replaceChildren(...view.actions.map(([action, text]) => link(action, view.selected, text)));
    fillList(part(".jv-hits"), view.hits, "hit");
    fillList(part(".jv-changes"), view.changes, "change");
    part(".jv-inspector").innerHTML = view.inspector;
    if (!view.selected) part(".jv-inspector").append(element("h5", {}, "Getting around"), element("p", { class: "jv-muted" }, KEYS));
    if (svg !== drawn.svg) viewport.draw(svg, view.selected);
    else if (view.reveals !== drawn.reveals) viewport.bringIntoView(view.selected);
    drawn = { svg, reveals: view.reveals };
    markPath(part(".jv-inspector details[open]"));
    if (hadFocus && !root.contains(document.activeElement)) focusGraph();
  });
  return () => {
    life.abort();
    viewport.close();
    model.off("msg:custom", onMessage);
  };
}

export default { initialize, render };
