import { kernelOf, sendAction, showConnection, watchConnection } from "./connection.js";
import { controlRow, onSetting, showSettings } from "./controls.js";
import { follow, mount, onAction } from "./dom.js";
import { copyFrom, insertFrom, notebookOf, patchedDownloads } from "./patches.js";
import { keepPlot, takePlotly } from "./plot.js";
import { keepSavedCopy } from "./saved_copy.js";
import { offerExports, SHARING } from "./sharing.js";

const TICK_MS = 100;
const STOP_MS = 700;
const LOST_TICK_MS = 30000;

const PANEL = `
<div class="jv-bar jv-head">
  <b class="jv-name"></b><span class="jv-environment jv-muted"></span>
  <span class="jv-status" role="status"></span>
  <button data-action="run" class="jv-primary">▶ Run</button>
  <button data-action="diagnose" title="Replay, compare with eager, and try the remedies that fit">Diagnose</button>
  <button data-action="profile" title="Replay, and show the steady time by module, line and operator">Profile</button>
  <button data-action="stop">■ Stop</button>
  <button data-action="sharing" aria-expanded="false">Export</button>
</div>
${SHARING}
<div class="jv-opening" aria-live="polite"></div>
<div class="jv-received" hidden><p></p><pre></pre></div>
<div class="jv-settings">
  <div class="jv-rows"></div>
  <div class="jv-rows jv-more" hidden></div>
  <div class="jv-foot jv-muted">
    <button class="jv-link" data-action="more" aria-expanded="false">▸ more settings</button>
    <span class="jv-hint jv-grow"></span>
    <label>torch <select class="jv-release" aria-label="torch release"></select></label>
    <label>time limit <input class="jv-timeout" size="3" aria-label="time limit in seconds"> s</label>
    <button data-action="reset" title="Replay with no setting and no patch">As written</button>
  </div>
</div>
<div class="jv-alert jv-failure" role="alert"></div>
<div class="jv-unsaved" role="alert" hidden>
  <span class="jv-grow">This page was reloaded, so the saved notebook may lack the runs made since.</span>
  <button data-action="keep" class="jv-primary">Download all runs</button>
</div>
<div class="jv-offer" hidden>
  <span class="jv-grow"></span><button data-action="download" class="jv-primary">Download and run</button>
</div>
<div class="jv-results">
  <div class="jv-chart">
    <div class="jv-plot"></div>
    <button class="jv-corner" data-action="memory" aria-pressed="false">memory</button>
    <button class="jv-corner" data-action="trials" aria-pressed="false" title="Also plot the remedies that are not the cure" hidden>trials</button>
  </div>
  <div class="jv-findings"></div>
</div>
<div class="jv-stacks" hidden>
  <div class="jv-icicle"></div>
  <button class="jv-corner" data-action="stacks" aria-label="close the stacks">✕</button>
</div>
<div class="jv-fixes"></div>
<div class="jv-hotspots"></div>
<div class="jv-remedies"></div>
<div class="jv-runs"></div>
<div class="jv-texts">
  <details><summary class="jv-output-title"></summary><pre class="jv-output"></pre></details>
  <details><summary class="jv-source-title"></summary><pre class="jv-source"></pre></details>
</div>`;

const LOCAL_CONTROLS = '[data-action="more"], [data-action="copy"], [data-action="insert"]';
let isCopyOutdated = () => false;

function initialize({ model }) {
  watchConnection(model);
  takePlotly(model);
  isCopyOutdated = keepSavedCopy(model);
  return keepTicking(model);
}

/** Python paints only when asked. Ask during a button's run, one request at a time for all views. */
function keepTicking(model) {
  let timer = null;
  const isDue = () => model.get("_state").running && !model.get("_state").blocking;
  const tickIn = (delay) => {
    clearTimeout(timer);
    timer = isDue() ? setTimeout(tick, delay) : null;
  };
  function tick() {
    if (isDue()) sendAction(model, "tick");
    tickIn(LOST_TICK_MS);
  }
  model.on("msg:custom", (message) => message.answered === "tick" && tickIn(TICK_MS));
  model.on("change:_state", () => (timer === null || !isDue()) && tickIn(TICK_MS));
  tickIn(TICK_MS);
  return () => clearTimeout(timer);
}

function render({ model, el }) {
  const life = new AbortController();
  const root = mount(el, "jv-panel", PANEL);
  const part = (selector) => root.querySelector(selector);
  const button = (action) => part(`button[data-action="${action}"]`);
  const send = (action, value) => sendAction(model, action, value);
  const watch = (trait, show) => follow(model, life.signal, [trait], () => show(model.get(trait)));
  const kernel = kernelOf(model);

  for (const row of model.get("_controls")) {
    part(row.folded ? ".jv-more" : ".jv-rows").append(controlRow(row));
  }
  root.classList.toggle("jv-no-notebook", !notebookOf(model));
  offerExports(model, root, life.signal);
  onSetting(root, (assignment) => send("set", assignment));
  part(".jv-timeout").addEventListener("change", ({ target }) => send("timeout", target.value));
  part(".jv-release").addEventListener("change", ({ target }) => send("release", target.value));
  const downloadPatched = patchedDownloads(model, life.signal);
  onAction(root, (action, value, source) => {
    if (action === "more") showMore(part(".jv-more").hidden);
    else if (action === "sharing") showSharing(part(".jv-sharing").hidden);
    // While a cell runs, no message is answered, but an interrupt is, and means Stop.
    else if (action === "stop" && model.get("_state").blocking) interrupt();
    else if (action === "keep") part('[data-format=".jitviz"]').click();
    else if (action === "stop") stop();
    else if (action === "copy") copyFrom(source);
    else if (action === "insert") insertFrom(source, model);
    else if (action === "download-patched") downloadPatched(value);
    else send(action, value);
  });
  showConnection(root, life.signal, LOCAL_CONTROLS, () => {
    for (const cell of root.querySelectorAll(".jv-outcome-running")) {
      Object.assign(cell, { className: "", textContent: "ended with the kernel" });
    }
    part(".jv-pending")?.remove();
    if (model.get("_state").running) part(".jv-verdict")?.remove();
  });

  function interrupt() {
    kernel.interrupt();
    part(".jv-status").textContent = "stopping…";
  }

  function stop() {
    send("stop");
    const isBusy = kernel?.status === "busy";
    part(".jv-status").textContent = "stopping…";
    setTimeout(() => {
      if (!isBusy || part(".jv-status").textContent !== "stopping…") return;
      part(".jv-status").textContent = "Stop waits for the running cell. An interrupt ends both.";
    }, STOP_MS);
  }

  function showMore(isShown) {
    part(".jv-more").hidden = !isShown;
    button("more").setAttribute("aria-expanded", String(isShown));
    button("more").textContent = (isShown ? "▾" : "▸") + button("more").textContent.slice(1);
  }

  function showSharing(isShown) {
    part(".jv-sharing").hidden = !isShown;
    button("sharing").setAttribute("aria-expanded", String(isShown));
  }

  function showRelease({ releases, release, blocking }) {
    const select = part(".jv-release");
    if (!select.length) select.append(...releases.map(([value, words]) => new Option(words, value)));
    if (select.value !== release) select.value = release;
    select.disabled = blocking;
  }

  watch("_state", (state) => {
    if (!state.settings) return;
    root.classList.toggle("jv-unrun", !state.hasResults);
    root.classList.toggle("jv-untimed", !state.hasPlot);
    part(".jv-settings").hidden = part(".jv-texts").hidden = state.isChecked || state.isQuoted;
    part(".jv-runs").hidden = button("diagnose").hidden = button("profile").hidden = state.isQuoted;
    part(".jv-received").hidden = !state.received;
    part(".jv-received p").textContent = state.received?.words ?? "";
    root.dataset.state = state.running ? "running" : "idle";
    part(".jv-name").textContent = state.name;
    part(".jv-environment").textContent = state.environment;
    part(".jv-status").textContent = state.status;
    part(".jv-hint").textContent = state.blocking
      ? "The controls wait while the cell runs. To stop it, interrupt the kernel."
      : state.received
        ? (state.patch ? `Run will use the patch “${state.patch}”.` : "Choose, then press Run.")
        : state.patch
          ? `Runs use the patch “${state.patch}”.`
          : "A click replays. • is the script's own choice.";
    part(".jv-hint").classList.toggle("jv-patched", Boolean(state.patch));
    part(".jv-source-title").textContent = state.scriptTitle;
    if (part(".jv-timeout") !== document.activeElement) part(".jv-timeout").value = state.timeout;
    part(".jv-offer").hidden = !state.offer;
    part(".jv-offer span").textContent = state.offer ?? "";
    showRelease(state);
    part(".jv-status").title = state.status;
    button("run").disabled = state.running || state.received?.canRun === false;
    button("diagnose").disabled = button("profile").disabled = state.running || Boolean(state.received);
    button("sharing").disabled = state.blocking || !state.hasResults;
    button("memory").setAttribute("aria-pressed", String(state.memory));
    button("trials").hidden = state.trials === null;
    button("trials").setAttribute("aria-pressed", String(state.trials));
    button("stop").disabled = !state.running || (state.blocking && !kernel?.interrupt);
    button("reset").disabled = state.blocking || !(state.patch || Object.keys(state.settings).length);
    showSettings(root, state);
    if (Object.keys(state.settings).some((name) => part(`.jv-more [data-setting="${name}"]`))) {
      showMore(true);
    }
  });
  watch("_saved_copy", () => (part(".jv-unsaved").hidden = !isCopyOutdated()));
  watch("_failure", (text) => (part(".jv-failure").textContent = text));
  watch("_verdict", (markup) => (part(".jv-opening").innerHTML = markup));
  watch("_fixes", (markup) => (part(".jv-fixes").innerHTML = markup));
  watch("_findings", (markup) => (part(".jv-findings").innerHTML = markup));
  watch("_hotspots", (markup) => (part(".jv-hotspots").innerHTML = markup));
  watch("_remedies", (markup) => (part(".jv-remedies").innerHTML = markup));
  watch("_stacks", (figure) => (part(".jv-stacks").hidden = !figure.data));
  watch("_runs", (markup) => {
    part(".jv-runs").innerHTML = markup;
    if (model.get("_state").running) part(".jv-runs").scrollTop = part(".jv-runs").scrollHeight;
  });
  watch("_source", (text) => {
    part(".jv-source").textContent = part(".jv-received pre").textContent = text;
  });
  watch("_script_output", (text) => {
    const lines = text ? text.trimEnd().split("\n").length : 0;
    part(".jv-output").textContent = text;
    part(".jv-output-title").textContent = `Output (${lines} line${lines === 1 ? "" : "s"})`;
  });
  const plot = (trait, holder, onCall) =>
    keepPlot(model, trait, holder, life.signal, onCall).catch((error) => {
      holder.textContent = `The plot could not be drawn: ${error}`;
    });
  plot("_figure", part(".jv-plot"), (call) => send("call", call));
  plot("_stacks", part(".jv-icicle"));
  return () => life.abort();
}

export default { initialize, render };
