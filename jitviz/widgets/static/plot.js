/** plotly.js, from the widget that carries it. It is evaluated once a page. */
async function plotlyFrom(model) {
  globalThis.jitvizPlotly ??= model.widget_manager.get_model(model.get("_library")).then((library) => {
    const module = { exports: {} };
    // As a CommonJS module, so that it neither meets a page's require.js nor replaces its Plotly.
    const theirs = globalThis.Plotly;
    new Function("module", "exports", "define", library.get("source"))(module, module.exports);
    globalThis.Plotly = theirs;
    return module.exports;
  });
  return globalThis.jitvizPlotly.catch((error) => {
    globalThis.jitvizPlotly = undefined;
    throw error;
  });
}

/** Draw the figure in one of the model's traits in the page's colours, and keep it so. */
export async function keepPlot(model, trait, holder, signal, onCall) {
  const Plotly = await plotlyFrom(model);
  if (signal.aborted) return;
  let isQueued = false;

  function draw() {
    isQueued = false;
    if (signal.aborted || !holder.clientWidth) return;
    const { data, layout } = structuredClone(model.get(trait));
    if (!layout) return;
    const colour = (name) => getComputedStyle(holder).getPropertyValue(`--jv-${name}`).trim();
    Object.assign(layout, {
      width: holder.clientWidth,
      height: holder.clientHeight,
      paper_bgcolor: colour("paper"),
      plot_bgcolor: colour("paper"),
      font: { color: colour("muted"), size: 12, family: colour("sans") },
    });
    Object.assign(layout.hoverlabel, { bgcolor: colour("raised"), font: { color: colour("ink") } });
    if (layout.xaxis) {
      layout.legend.bgcolor = `${colour("paper")}b0`;
      layout.xaxis.gridcolor = colour("raised");
      for (const axis of [layout.yaxis, layout.yaxis2 ?? {}]) axis.gridcolor = colour("line");
    } else data[0].marker.line = { color: colour("paper"), width: 1 };
    const isFirst = !holder.data;
    Plotly.react(holder, data, layout, { displayModeBar: false });
    if (isFirst && onCall) {
      holder.on("plotly_click", ({ points: [at] }) => onCall([...at.data.meta, at.x]));
    }
  }

  function queue() {
    if (!isQueued) requestAnimationFrame(draw);
    isQueued = true;
  }

  model.on(`change:${trait}`, queue);
  const size = new ResizeObserver(queue);
  size.observe(holder);
  const theme = new MutationObserver(queue);
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-light", "class"] });
  signal.addEventListener("abort", () => {
    model.off(`change:${trait}`, queue);
    size.disconnect();
    theme.disconnect();
    Plotly.purge(holder);
  });
}
