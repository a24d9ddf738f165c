// The flame graph, with its root at the top.
import { entries, page } from "./data.js";
import { byId, counted, duration, fitText, keepDrawn, make, percent } from "./dom.js";
import { surface, withKeys, withTooltip } from "./dom.js";
import { bind, recallAll, remember } from "./state.js";
import { Call } from "./tree.js";
/** @import { Entry } from "./data.js" */

const FRAME_HEIGHT = 18;
/** Narrower frames are drawn as one with their narrow siblings. */
const LEAST_WIDTH = 1.5;
const [INK, MIXED, FOUND] = ["#14181f", "#c3c9d4", "#ffe14d"];
/** How far a frame that is out of the way fades: enough for the theme's text to be legible on it. */
const FADE = 0.72;

/** @typedef {{call: Call, x: number, width: number, isRest?: boolean}} Box */

export class Flame {
  #canvas = byId("flame", HTMLCanvasElement);
  #search = byId("search", HTMLInputElement);
  #bottomUp = byId("bottom-up", HTMLInputElement);
  #kernel = byId("kernel", HTMLInputElement);
  #group = byId("group", HTMLSelectElement);
  /** @type {Entry[]} */
  #entries = [];
  #root = new Call(null, "all", [], false);
  /** What fills the width. */
  #zoomed = this.#root;
  /** Where the keyboard stands. */
  #cursor = this.#root;
  /** @type {Box[][]} by depth */
  #rows = [];
  /** @type {((call: Call) => boolean)?} */
  #isFound = null;
  /** The zoom that the address asks for. It holds for what is shown first. */
  #wanted = recallAll("zoom");

  constructor() {
    const canvas = this.#canvas;
    if (page.by) {
      this.#group.value = page.by;
      if (!this.#group.value) this.#group.add(new Option(`By ${page.by}`, "key", true, true));
    }
    for (const control of [this.#bottomUp, this.#kernel, this.#group]) {
      bind(control, () => this.show(this.#entries));
    }
    bind(this.#search, () => this.#find());
    this.#search.addEventListener("keydown", ({ key }) => key === "Enter" && canvas.focus());
    canvas.addEventListener("click", ({ offsetX, offsetY }) => this.#zoom(this.#at(offsetX, offsetY)));
    for (const type of ["focus", "blur"]) canvas.addEventListener(type, () => this.#draw());
    withTooltip(canvas, (x, y) => {
      const call = this.#at(x, y);
      return call && [call.name, ...this.#describe(call)];
    });
    withKeys(canvas, {
      ArrowUp: () => this.#move(this.#cursor.parent ?? undefined),
      ArrowDown: () => this.#move(this.#cursor.children[0]),
      ArrowLeft: () => this.#move(this.#beside(-1)),
      ArrowRight: () => this.#move(this.#beside(1)),
      Enter: () => this.#zoom(this.#cursor),
      Escape: () => this.#zoom(this.#root),
    });
    keepDrawn(canvas, () => this.#draw());
  }

  /** @param {Entry[]} shown */
  show(shown) {
    const [bottomUp, kernel] = [this.#bottomUp.checked, this.#kernel.checked];
    this.#entries = shown;
    this.#root = Call.root(shown, { group: this.#group.value, bottomUp, kernel });
    this.#zoomed = this.#cursor = this.#root.descend(this.#wanted.splice(0));
    this.#find();
  }

  #find() {
    const found = this.#search.value ? this.#root.search(this.#search.value) : null;
    const share = found && `${duration(found.time)}, ${percent(found.time, this.#root.time)}`;
    byId("matched", HTMLElement).textContent = share;
    this.#isFound = found && found.has;
    this.#draw();
  }

  /** @param {Call | undefined} call */
  #zoom(call) {
    if (!call) return;
    this.#zoomed = this.#cursor = call;
    this.#draw();
  }

  /**
   * Moves the cursor, and zooms as far as it takes to show it.
   * @param {Call | undefined} call
   */
  #move(call) {
    if (!call) return;
    const isDrawn = this.#rows[call.depth]?.some((box) => box.call === call && !box.isRest);
    if (!isDrawn || call.depth < this.#zoomed.depth) this.#zoomed = call;
    this.#cursor = call;
    this.#draw();
    const y = this.#canvas.getBoundingClientRect().top + call.depth * FRAME_HEIGHT;
    scrollBy(0, Math.min(0, y - 120) + Math.max(0, y + 3 * FRAME_HEIGHT - innerHeight));
  }

  /** @param {number} step */
  #beside(step) {
    const siblings = this.#cursor.parent?.children ?? [];
    const row = this.#rows[this.#cursor.depth].filter((box) => !box.isRest).map((box) => box.call);
    return siblings[siblings.indexOf(this.#cursor) + step] ?? row[row.indexOf(this.#cursor) + step];
  }

  /** @param {number} x @param {number} y */
  #at(x, y) {
    const row = this.#rows[Math.floor(y / FRAME_HEIGHT)];
    return row?.find((box) => x >= box.x && x < box.x + box.width)?.call;
  }

  /** @param {Call} call */
  #describe({ time, mix, counts }) {
    const shares = mix.reasons.slice(0, 3).map((sum) => `${sum.name} ${percent(sum.time, time)}`);
    if (mix.idle > 0) shares.push(`${percent(mix.idle, time)} idle`);
    const amounts = [duration(time), `${percent(time, this.#root.time)} of all`];
    if (counts.waits > 0) amounts.push(counted(counts.waits, "wait"));
    if (counts.threads > 0) amounts.push(counted(counts.threads, "thread"));
    return [amounts.join(", "), shares.join(", ")];
  }

  /** @param {number} fullWidth */
  #layOut(fullWidth) {
    /** @type {Box[][]} */
    const rows = [];
    const scale = fullWidth / this.#zoomed.time;
    const place = (/** @type {Call} */ call, /** @type {number} */ x) => {
      (rows[call.depth] ??= []).push({ call, x, width: call.time * scale });
      const narrow = call.children.filter((child) => child.time * scale < LEAST_WIDTH);
      for (const child of call.children.slice(0, call.children.length - narrow.length)) {
        place(child, x);
        x += child.time * scale;
      }
      const width = narrow.reduce((sum, child) => sum + child.time * scale, 0);
      if (width >= 1) (rows[call.depth + 1] ??= []).push({ call: narrow[0], x, width, isRest: true });
    };
    for (let call = this.#zoomed.parent; call; call = call.parent) {
      rows[call.depth] = [{ call, x: 0, width: fullWidth }];
    }
    if (this.#zoomed.time > 0) place(this.#zoomed, 0);
    else rows[this.#zoomed.depth] = [];
    return rows;
  }

  #draw() {
    this.#rows = this.#layOut(this.#canvas.clientWidth);
    const { pen, theme } = surface(this.#canvas, this.#rows.length * FRAME_HEIGHT);
    for (const box of this.#rows.flat()) this.#paint(pen, box, theme);
    const cursor = this.#rows[this.#cursor.depth]?.find((box) => box.call === this.#cursor);
    if (cursor && this.#canvas.matches(":focus")) {
      [pen.lineWidth, pen.strokeStyle] = [2, theme.text];
      const y = this.#cursor.depth * FRAME_HEIGHT;
      pen.strokeRect(cursor.x + 1, y + 1, Math.max(1, cursor.width - 3), FRAME_HEIGHT - 3);
    }
    const about = [make("b", {}, this.#cursor.name), `: ${this.#describe(this.#cursor).join(" · ")}`];
    const none = [entries.length > 0 ? "No wait passes the filters." : "There is no wait to draw."];
    byId("flame-status", HTMLElement).replaceChildren(...(this.#root.time > 0 ? about : none));
    remember("zoom", ...this.#zoomed.names);
  }

  /** @param {CanvasRenderingContext2D} pen @param {Box} box @param {Record<string, string>} theme */
  #paint(pen, { call, x, width: whole, isRest }, theme) {
    const [y, height] = [call.depth * FRAME_HEIGHT, FRAME_HEIGHT - 1];
    const width = whole > 3 ? whole - 1 : whole;
    const fill = (/** @type {string} */ colour) => {
      pen.fillStyle = colour;
      pen.beginPath();
      pen.roundRect(x, y, width, height, 2.5);
      pen.fill();
    };
    const isFound = this.#isFound?.(call);
    if (isRest) return fill(theme.line);

    const { reasons, idle } = call.mix;
    const share = reasons[0].time / call.time;
    fill(isFound ? FOUND : share > 0.5 ? reasons[0].colour : MIXED);
    if (!isFound && idle > call.time / 2) fill(`${MIXED}90`);
    if (!isFound && call.isKernel) fill("#ffffff66");
    let left = x;
    for (const { colour, time } of share < 0.95 ? reasons : []) {
      pen.fillStyle = colour;
      pen.fillRect(left, y + height - 3, (width * time) / call.time, 3);
      left += (width * time) / call.time;
    }
    const isFaded = isFound === false || call.depth < this.#zoomed.depth;
    if (isFaded) fill(`${theme.card}${Math.round(FADE * 255).toString(16)}`);
    pen.fillStyle = isFaded ? theme.text : INK;
    fitText(pen, call.name, x + 4, y + height / 2, width - 7);
  }
}
