const SMALLEST_READABLE = 0.72;
const MARGIN = 12;
const DIRECTIONS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

/** Pan, zoom, pointer and keyboard for a graph's SVG, which lies in the canvas's one child. */
export class Viewport {
  /**
   * @param {HTMLElement} canvas
   * @param {{select: (id: string | null) => void, toggle: (id: string) => void}} on
   */
  constructor(canvas, on) {
    this.canvas = canvas;
    this.sheet = /** @type {HTMLElement} */ (canvas.firstElementChild);
    this.on = on;
    this.x = this.y = 0;
    this.scale = 1;
    /** @type {string | null} */
    this.selected = null;
    this.isPlacedByReader = false;
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.key(event));
    canvas.addEventListener("dblclick", (event) => {
      const hit = document.elementFromPoint(event.clientX, event.clientY);
      const group = hit?.closest("[data-opens]");
      if (group && !hit.matches(".jv-toggle")) on.toggle(group.dataset.id);
    });
    this.observer = new ResizeObserver(() => this.isPlacedByReader || this.showStart());
    this.observer.observe(canvas);
  }

  close() {
    this.observer.disconnect();
  }

  /** Replace the picture. The item `anchor` stays where it is on the screen. */
  draw(svg, anchor) {
    const before = this.bounds(anchor);
    this.sheet.innerHTML = svg;
    const after = this.bounds(anchor);
    if (before && after) {
      const shift = before.left + before.width / 2 - (after.left + after.width / 2);
      this.move(shift, before.top - after.top);
    }
    if (after) this.bringIntoView(anchor);
    else this.showStart();
  }

  /** Outline the selection, and the items on the path that explains its flag. */
  mark(id, path) {
    this.selected = id;
    const onPath = new Set(path);
    for (const group of this.sheet.querySelectorAll("[data-id]")) {
      group.classList.toggle("jv-selected", group.dataset.id === id);
      group.classList.toggle("jv-on-path", onPath.has(group.dataset.id));
    }
    for (const arrow of this.sheet.querySelectorAll(".jv-arrow")) {
      const { from, to } = arrow.dataset;
      arrow.classList.toggle("jv-on-path", onPath.has(from) && (onPath.has(to) || to === id));
    }
  }

  /** All of it if that stays readable; otherwise its top. */
  showStart() {
    this.fit(SMALLEST_READABLE);
    this.isPlacedByReader = false;
  }

  fit(smallest = 0) {
    const svg = this.sheet.querySelector("svg");
    const { clientWidth, clientHeight } = this.canvas;
    if (!svg || !clientWidth) return;
    const [width, height] = [svg.width.baseVal.value, svg.height.baseVal.value];
    const whole = Math.min(clientWidth / width, clientHeight / height, 1.1);
    this.scale = whole >= smallest ? whole : Math.max(smallest, Math.min(clientWidth / width, 0.85));
    this.x = (clientWidth - width * this.scale) / 2;
    this.y = Math.max(0, (clientHeight - height * this.scale) / 2);
    this.move(0, 0);
  }

  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const scale = Math.min(4, Math.max(0.02, this.scale * factor));
    const ratio = scale / this.scale;
    this.scale = scale;
    this.move((x - this.x) * (1 - ratio), (y - this.y) * (1 - ratio));
  }

  move(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.isPlacedByReader = true;
    this.sheet.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
  }

  bounds(id) {
    const selector = `[data-id="${CSS.escape(id ?? "")}"] .jv-shape`;
    return this.sheet.querySelector(selector)?.getBoundingClientRect();
  }

  bringIntoView(id) {
    const item = this.bounds(id);
    if (!item) return;
    const view = this.canvas.getBoundingClientRect();
    const shift = (start, end, low, high) =>
      start < low || end - start > high - low ? low - start : Math.min(0, high - end);
    const isTooWide = item.width > view.width - 2 * MARGIN;
    this.move(
      isTooWide
        ? view.left + view.width / 2 - (item.left + item.width / 2)
        : shift(item.left, item.right, view.left + MARGIN, view.right - MARGIN),
      shift(item.top, item.bottom, view.top + MARGIN, view.bottom - MARGIN),
    );
  }

  /** @param {PointerEvent} down */
  press(down) {
    if (down.button) return;
    const target = /** @type {Element} */ (down.target);
    const drag = new AbortController();
    let last = down;
    let moved = false;
    const listen = (type, handler) => window.addEventListener(type, handler, { signal: drag.signal });
    listen("pointermove", (event) => {
      moved ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 4;
      if (!moved) return;
      this.canvas.classList.add("jv-dragging");
      this.move(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    });
    const release = (event) => {
      drag.abort();
      this.canvas.classList.remove("jv-dragging");
      if (moved || event.type === "pointercancel") return;
      const id = target.closest("[data-id]")?.dataset.id ?? null;
      if (id && target.matches(".jv-toggle")) this.on.toggle(id);
      else this.on.select(id);
    };
    listen("pointerup", release);
    listen("pointercancel", release);
  }

  /** The wheel belongs to the page until the graph is clicked. @param {WheelEvent} event */
  wheel(event) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !this.canvas.matches(":focus")) return;
    event.preventDefault();
    const view = this.canvas.getBoundingClientRect();
    if (zooms) {
      const factor = Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 160);
      this.zoom(factor, event.clientX - view.left, event.clientY - view.top);
    } else this.move(-event.deltaX, -event.deltaY);
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const direction = DIRECTIONS[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (direction && event.shiftKey) this.move(-60 * direction[0], -60 * direction[1]);
    else if (direction) this.step(...direction);
    else if (event.key === "Enter" && this.selected) this.on.toggle(this.selected);
    else if (event.key === "+" || event.key === "=") this.zoom(1.25);
    else if (event.key === "-") this.zoom(0.8);
    else if (event.key === "f") this.fit();
    else if (event.key === "Escape") this.canvas.blur();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  /** Select the nearest box or frame title in a direction. */
  step(dx, dy) {
    const stops = [...this.sheet.querySelectorAll(".jv-box, .jv-frame-title")].map((group) => {
      const { left, top, width } = group.getBoundingClientRect();
      return { id: group.dataset.id, x: left + width / 2, y: top };
    });
    const from = stops.find((stop) => stop.id === this.selected);
    const cost = (stop) => {
      if (!from) return stop.y;
      const along = (stop.x - from.x) * dx + (stop.y - from.y) * dy;
      const across = Math.abs((stop.x - from.x) * dy + (stop.y - from.y) * dx);
      return along > 2 ? along + across * (dy ? 0.3 : 3) : Infinity;
    };
    const next = stops.filter((stop) => cost(stop) < Infinity).sort((a, b) => cost(a) - cost(b))[0];
    if (!next) return;
    this.mark(next.id, []);
    this.bringIntoView(next.id);
    this.on.select(next.id);
  }
}
