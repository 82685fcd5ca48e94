// The top of an exported page: the plot, and the findings of the run that is chosen.
import { drawPlot } from "../draw_plot.js";
import { ACTIONS, DATA, part, showView } from "../graph_page.js";

const forEver = new AbortController().signal;
let stacks = {};
let redrawStacks = () => {};

function showFindings(position) {
  const run = DATA.runs[position];
  part(".jv-findings").innerHTML = run.findings;
  part(".jv-environment").textContent = run.environment ?? "";
  part(".jv-output").textContent = run.output || "It printed nothing.";
  for (const text of document.querySelectorAll("[data-runs]")) {
    text.hidden = !text.dataset.runs.split(" ").includes(String(position));
  }
  for (const row of document.querySelectorAll(".jv-runs [data-action]")) {
    row.setAttribute("aria-selected", String(row.dataset.value === String(position)));
  }
}

function chooseRun(position) {
  const run = DATA.runs[position];
  showFindings(position);
  if (run.graph === undefined) return; // a graph that was only checked
  // Another run's graph would be read as this one's.
  part(".jv-explorer").hidden = !run.graph;
  part(".jv-no-graph").hidden = Boolean(run.graph);
  if (run.graph) showView(run.graph, "");
}

Object.assign(ACTIONS, {
  "choose-run": chooseRun,
  finding(number) {
    for (const card of document.querySelectorAll(".jv-card[data-rule]")) {
      if (card.firstElementChild.dataset.value === number) card.setAttribute("aria-current", "true");
      else card.removeAttribute("aria-current");
    }
    if (!DATA.places[number]) return;
    part(".jv-explorer").hidden = false;
    showView(...DATA.places[number]);
  },
  stacks(key) {
    stacks = DATA.stacks[key] ?? {};
    part(".jv-stacks").hidden = !stacks.data;
    redrawStacks();
  },
});

// A graph's key starts with its run, whose findings must be the ones above it.
part(".jv-explorer select").addEventListener("change", ({ target }) => {
  const [position] = DATA.graphs[target.selectedIndex].key.split("/");
  if (position in DATA.runs) showFindings(position);
});

chooseRun(DATA.first);
part(".jv-panel").classList.toggle("jv-untimed", !DATA.figure);
if (DATA.figure) drawPlot(globalThis.Plotly, part(".jv-plot"), () => DATA.figure, forEver);
if (globalThis.Plotly) redrawStacks = drawPlot(globalThis.Plotly, part(".jv-icicle"), () => stacks, forEver);
