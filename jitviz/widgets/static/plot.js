import { drawPlot } from "../../render/templates/draw_plot.js";
import { follow } from "./dom.js";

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

/** Draw the figure in one of the model's traits, and keep it so. */
export async function keepPlot(model, trait, holder, signal, onCall) {
  const Plotly = await plotlyFrom(model);
  if (signal.aborted) return;
  const redraw = drawPlot(Plotly, holder, () => model.get(trait), signal, onCall);
  follow(model, signal, [trait], redraw);
}
