import { download, element, follow } from "./dom.js";

const FORMATS = [
  [".jitviz", "Everything", "reopens here"],
  [".html", "Page", "works offline"],
  [".md", "Issue", "to paste on GitHub"],
  [".py", "Script", "runs without jitviz"],
  [".ipynb", "Notebook", "for Colab or Binder"],
  [".zip", "Repository", "to push"],
  [".min.py", "Make it minimal", "same fault"],
  [".pt2", "Program", "migrated to torch.export"],
];
/** These take runs of their own, and are offered only where they fit. */
const MADE = [".min.py", ".pt2"];

export const SHARING = `
<div class="jv-sharing" hidden>
  <div class="jv-formats"></div>
  <div class="jv-foot jv-muted">
    <label class="jv-control"><input type="checkbox" class="jv-weights">with weights and inputs</label>
    <span class="jv-grow">A .pt file reveals weights, source code and file paths.</span>
    <label>repository <input class="jv-repository" size="22" placeholder="OWNER/NAME on GitHub"></label>
  </div>
  <div class="jv-sent" role="status"></div>
</div>`;

/** Offer the exports. Of several views of one workbench, only the one that asked downloads. */
export function offerExports(model, root, signal) {
  const part = (selector) => root.querySelector(selector);
  let isWaiting = false;
  const wait = (is, words) => {
    isWaiting = is;
    part(".jv-formats").inert = is;
    part(".jv-sent").textContent = words;
  };
  for (const [format, title, purpose] of FORMATS) {
    const heading = element("b", {}, title, " ", element("code", {}, format.slice(format.lastIndexOf("."))));
    const choice = element("button", { "data-format": format }, heading, element("span", { class: "jv-muted" }, purpose));
    choice.addEventListener("click", () => {
      const value = { format, weights: part(".jv-weights").checked, repository: part(".jv-repository").value };
      model.send({ action: MADE.includes(format) ? "make" : "export", value });
      wait(true, format === ".min.py" ? "Cutting it down… Stop keeps the smallest so far." : "Preparing it…");
    });
    part(".jv-formats").append(choice);
  }
  const onMessage = (message, buffers) => {
    if (!isWaiting || message.isPatched) return;
    if (message.download) {
      download(message.download, buffers[0]);
      wait(false, [`Downloaded ${message.download}. Read it before you send it.`, ...message.remarks].join("\n"));
      if (message.preview) part(".jv-sent").append(element("pre", {}, message.preview));
    } else if (message.answered === "export") wait(false, "");
  };
  model.on("msg:custom", onMessage);
  signal.addEventListener("abort", () => model.off("msg:custom", onMessage));
  follow(model, signal, ["_state"], () => {
    const { canMake = [], making } = model.get("_state");
    for (const format of making ? [] : MADE) part(`[data-format="${format}"]`).hidden = !canMake.includes(format);
  });
}
