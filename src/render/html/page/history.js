// The daemon's chart of stall time by reason, on which one drags out the window to report on.
import { askForJson, messageOf, queryFor } from "./daemon.js";
import { page } from "./data.js";
import { byId, clockTicks, keepDrawn, localTime, make, surface, tinted } from "./dom.js";
import { withDrag, withKeys, withTooltip } from "./dom.js";
import { recall, remember, visit } from "./state.js";
/** @import { History } from "./data.js" */

/**
 * @typedef {object} Stalls the answer of /stalls, in seconds
 * @property {number[]} recorded
 * @property {Record<string, number[]>} reasons
 * @property {boolean} [cut_off]
 */

const PLOT = { left: 42, top: 6, height: 100, axis: 20, steps: 240 };
const HOUR = 3600e3;
/** @type {Record<string, number>} */
const REACHES = { "15 min": HOUR / 4, "1 h": HOUR, "6 h": 6 * HOUR, "24 h": 24 * HOUR, all: Infinity };

/** Times are milliseconds since 1970. */
export class Chart {
  #canvas = byId("chart", HTMLCanvasElement);
  #status = byId("chart-status", HTMLElement);
  #history;
  #start = 0;
  #end = 1;
  /** How often history has been asked for. Only the last answer is drawn. */
  #loads = 0;
  #step = 1;
  /** @type {(number[] | null)[]} the mean number of stalled threads, by step and reason */
  #steps = [];
  #peak = 1;
  #since;
  #until;

  /** @param {History} history */
  constructor(history) {
    this.#history = history;
    [this.#since, this.#until] = history.window;
    const buttons = Object.keys(REACHES).map((label) => {
      const onclick = () => {
        this.#load(label);
        remember("reach", label);
      };
      return make("button", { onclick }, label);
    });
    byId("windows", HTMLElement).append(...buttons, make("a", { href: queryFor([]) }, "Now"));
    const quarter = () => (this.#until - this.#since) / 4;
    const shift = (/** @type {number} */ way) => {
      this.#select(this.#since, this.#until);
      const by = way * Math.min(quarter(), way < 0 ? this.#since - this.#start : this.#end - this.#until);
      this.#select(this.#since + by, this.#until + by);
    };
    withKeys(this.#canvas, {
      ArrowLeft: () => shift(-1),
      ArrowRight: () => shift(1),
      "+": () => this.#select(this.#since + quarter(), this.#until - quarter()),
      "-": () => this.#select(this.#since - 2 * quarter(), this.#until + 2 * quarter()),
      Enter: () => this.#open(),
    });
    withDrag(this.#canvas, {
      drag: (left, right, isDone) => {
        this.#select(this.#time(left), this.#time(right));
        if (isDone) this.#open();
      },
      click: () => {},
    });
    withTooltip(this.#canvas, (x) => this.#describe(this.#time(x)));
    keepDrawn(this.#canvas, () => this.#draw());
    // Back can bring the page again as it was left, with the next window dragged out.
    addEventListener("pageshow", ({ persisted }) => {
      if (!persisted) return;
      [this.#since, this.#until] = history.window;
      this.#tell();
    });
    this.#load(recall("reach"));
  }

  /**
   * A stretch of history that ends now if the selection then lies in it, and else is around that.
   * @param {number} reach
   */
  #stretch(reach) {
    const { oldest, now } = this.#history;
    const around = Math.max(this.#until, (this.#since + this.#until + reach) / 2, oldest + reach);
    const end = this.#since >= now - reach ? now : Math.min(now, Math.round(around));
    return [Math.min(Math.max(oldest, end - reach), end - 1000), end];
  }

  /** @param {string} label that of a reach. Without one, the chart reaches back to the window. */
  async #load(label) {
    const usual = Math.max(HOUR, this.#history.now - this.#since);
    const [start, end] = this.#stretch(Object.hasOwn(REACHES, label) ? REACHES[label] : usual);
    for (const button of byId("windows", HTMLElement).querySelectorAll("button")) {
      button.ariaPressed = `${button.textContent === label}`;
    }
    // Finer steps than the daemon's drains would show nothing more.
    const count = Math.min(PLOT.steps, Math.ceil((end - start) / 1000));
    const turn = ++this.#loads;
    this.#status.textContent = "Reading the history…";
    const stalls = await stallsOf(start, end, count);
    if (turn !== this.#loads) return;
    if (typeof stalls === "string") {
      this.#status.textContent = `No chart: ${stalls}`;
      return;
    }
    this.#steps = stalls.recorded.map((seconds, index) =>
      seconds > 0 ? page.reasons.map(([name]) => (stalls.reasons[name]?.[index] ?? 0) / seconds) : null,
    );
    [this.#start, this.#end, this.#step] = [start, end, (end - start) / count];
    const sums = this.#steps.map((means) => (means ?? []).reduce((a, b) => a + b, 0));
    this.#peak = Math.max(0.01, ...sums);
    const legend = page.reasons.flatMap(([name], reason) => {
      const shows = this.#steps.some((means) => means && means[reason] >= this.#peak / 100);
      return shows ? tinted(reason, make("span", {}, name)) : [];
    });
    byId("history-legend", HTMLElement).replaceChildren(...legend);
    this.#tell();
    if (stalls.cut_off) this.#status.textContent = "There was only time to read the start of this chart.";
  }

  /** @param {number} time */
  #x(time) {
    const share = (time - this.#start) / (this.#end - this.#start);
    return Math.round(PLOT.left + share * (this.#canvas.clientWidth - PLOT.left));
  }

  /** @param {number} x */
  #time(x) {
    const share = Math.min(1, Math.max(0, (x - PLOT.left) / (this.#canvas.clientWidth - PLOT.left)));
    return this.#start + share * (this.#end - this.#start);
  }

  /** @param {number} time */
  #describe(time) {
    const lines = this.#steps[Math.floor((time - this.#start) / this.#step)]?.flatMap((mean, reason) =>
      mean >= this.#peak / 200 ? `${page.reasons[reason][0]}: ${mean.toFixed(2)}` : [],
    );
    return [localTime(time).slice(0, 19), ...(lines ?? ["not recorded"])];
  }

  /** @param {number} from @param {number} to */
  #select(from, to) {
    this.#since = Math.min(Math.max(this.#start, from), this.#end - 100);
    this.#until = Math.max(Math.min(this.#end, to), this.#since + 100);
    this.#tell();
  }

  #tell() {
    const [since, until] = [this.#since, this.#until].map((time) => localTime(time).slice(0, 19));
    const selection = page.served?.fault ? "" : `${since} to ${until}. `;
    this.#status.textContent = `${selection}Drag to choose a window.`;
    this.#draw();
  }

  #open() {
    if (this.#steps.length > 0) visit(queryFor([this.#since, this.#until]));
  }

  #draw() {
    const floor = PLOT.top + PLOT.height;
    const { pen, width, theme } = surface(this.#canvas, floor + PLOT.axis);
    if (this.#steps.length === 0) return;
    const [left, right] = [Math.max(PLOT.left, this.#x(this.#since)), Math.min(width, this.#x(this.#until))];
    this.#steps.forEach((means, index) => {
      const [x, next] = [index, index + 1].map((at) => this.#x(this.#start + at * this.#step));
      const isChosen = next > left && x < right;
      let y = floor;
      pen.globalAlpha = isChosen ? 1 : 0.55;
      pen.fillStyle = theme.well;
      if (means) pen.fillRect(x, PLOT.top, next - x, PLOT.height);
      means?.forEach((mean, reason) => {
        const height = (mean / this.#peak) * PLOT.height;
        y -= height;
        pen.fillStyle = page.reasons[reason][1];
        pen.fillRect(x, y, next - x, height);
      });
    });
    [pen.globalAlpha, pen.fillStyle] = [1, theme.soft];
    pen.fillText(this.#peak.toFixed(this.#peak < 10 ? 2 : 0), 0, PLOT.top + 2);
    pen.fillText("0", 0, floor - 2);
    for (const { at, label } of clockTicks(this.#start, this.#end, width - PLOT.left)) {
      pen.fillRect(this.#x(at), floor, 1, 14);
      pen.fillText(label, this.#x(at) + 5, floor + 11);
    }
    [pen.strokeStyle, pen.lineWidth] = [theme.accent, 1.5];
    if (left <= right) pen.strokeRect(left + 0.5, 1.5, right - left - 1, floor - 2);
  }
}

/**
 * The steps between two times, or why they cannot be had. A gap in history has steps too.
 * @param {number} start
 * @param {number} end
 * @param {number} count
 * @returns {Promise<Stalls | string>}
 */
function stallsOf(start, end, count) {
  const gap = { recorded: Array(count).fill(0), reasons: {} };
  const answer = askForJson(`stalls${queryFor([start, end])}&steps=${count}`);
  return answer.catch((error) => (error.cause === 404 ? gap : messageOf(error)));
}
