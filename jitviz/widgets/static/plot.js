import { drawPlot } from "../../render/templates/draw_plot.js";
import { sendAction } from "./connection.js";
import { follow } from "./dom.js";

/** For `initialize`: keep plotly.js for the page, since its widget carries it only for a while. */
export function takePlotly(model) {
  globalThis.jitvizPlotlySource ||= model.get("_plotly");
  model.on("msg:custom", (message, buffers) => {
    if (message.isPlotly) globalThis.jitvizPlotlySource ||= new TextDecoder().decode(buffers[0]);
  });
}

let asking = null;

/** It is evaluated once a page. A page that was reloaded has to ask for it. */
async function plotlyFrom(model) {
  if (!globalThis.jitvizPlotlySource) {
    await (asking ??= new Promise((resolve) => {
      model.on("msg:custom", (message) => message.answered === "plotly" && resolve());
      sendAction(model, "plotly");
    }));
  }
  if (!globalThis.jitvizPlotly) {
    const module = { exports: {} };
    // As a CommonJS module, so that it neither meets a page's require.js nor replaces its Plotly.
    const theirs = globalThis.Plotly;
    new Function("module", "exports", "define", globalThis.jitvizPlotlySource)(module, module.exports);
    globalThis.Plotly = theirs;
    globalThis.jitvizPlotly = module.exports;
  }
  return globalThis.jitvizPlotly;
}

/** Draw the figure in one of the model's traits, and keep it so. */
export async function keepPlot(model, trait, holder, signal, onCall) {
  const Plotly = await plotlyFrom(model);
  if (signal.aborted) return;
  const redraw = drawPlot(Plotly, holder, () => model.get(trait), signal, onCall);
  follow(model, signal, [trait], redraw);
}
