import { download, element } from "./dom.js";

const CONFIRMED_MS = 1500;

function confirm(button, words) {
  const label = (button.dataset.label ??= button.textContent);
  button.textContent = words;
  setTimeout(() => (button.textContent = label), CONFIRMED_MS);
}

/** Copy what a button holds. `navigator.clipboard` is missing over plain HTTP, and in some frames. */
export async function copyFrom(button) {
  const text = JSON.parse(button.dataset.value);
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const field = element("textarea", { style: "position: fixed; opacity: 0" }, text);
    button.after(field);
    field.select();
    isCopied = document.execCommand("copy");
    field.remove();
  }
  confirm(button, isCopied ? "Copied" : "The browser refused");
}

/** The notebook that a widget is in. Only JupyterLab and Notebook 7 let a widget see it. */
export function notebookOf(model) {
  const notebook = model.widget_manager?.context?.model;
  return notebook?.sharedModel?.insertCells ? notebook : null;
}

/** Put the cells that a button holds below the workbench's own. No cell is changed or run. */
export function insertFrom(button, model) {
  const { cells, sharedModel } = notebookOf(model);
  const isOurs = ({ outputs }) =>
    Array.from({ length: outputs?.length ?? 0 }, (_, at) => outputs.get(at).metadata.jitviz).some(
      (copy) => copy?.id === model.get("_saved_copy").id,
    );
  const below = [...cells].findLastIndex(isOurs) + 1 || cells.length;
  const sources = JSON.parse(button.dataset.value);
  sharedModel.insertCells(below, sources.map((source) => ({ cell_type: "code", source, metadata: { trusted: true } })));
  confirm(button, "Inserted below");
}

/**
 * Of several views of one workbench, only the one that asked downloads.
 * @returns {(remedy: string) => void} asks for the script as that remedy patches it
 */
export function patchedDownloads(model, signal) {
  let isWaiting = false;
  const onMessage = (message, buffers) => {
    if (isWaiting && message.isPatched) download(message.download, buffers[0]);
    if (message.answered === "download-patched") isWaiting = false;
  };
  model.on("msg:custom", onMessage);
  signal.addEventListener("abort", () => model.off("msg:custom", onMessage));
  return (remedy) => {
    isWaiting = true;
    model.send({ action: "download-patched", value: remedy });
  };
}
