// The daemon's chart of stall time by reason, on which one drags out the window to report on.
import { page } from "./data.js";
import { byId, clockTicks, keepDrawn, localTime, make, surface, tinted } from "./dom.js";
import { withDrag, withKeys, withTooltip } from "./dom.js";
/** @import { History } from "./data.js" */

/**
 * @typedef {object} Stalls the answer of /stalls, in seconds
 * @property {number[]} recorded
 * @property {Record<string, number[]>} reasons
 */

const PLOT = { left: 42, top: 6, height: 100, axis: 20, steps: 240 };
const HOUR = 3600e3;
const REACHES = { "15 min": HOUR / 4, "1 h": HOUR, "6 h": 6 * HOUR, "24 h": 24 * HOUR, all: Infinity };

/** Times are milliseconds since 1970. */
export class Chart {
  #canvas = byId("chart", HTMLCanvasElement);
  #status = byId("chart-status", HTMLElement);
  #history;
  #start = 0;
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
    byId("history", HTMLElement).hidden = false;
    const buttons = Object.entries(REACHES).map(([label, reach]) =>
      make("button", { onclick: () => this.#load(history.now - reach) }, label),
    );
    byId("windows", HTMLElement).append(...buttons, make("a", { href: linkTo("", "") }, "Now"));
    const quarter = () => (this.#until - this.#since) / 4;
    const shift = (/** @type {number} */ by) => this.#select(this.#since + by, this.#until + by);
    withKeys(this.#canvas, {
      ArrowLeft: () => shift(-Math.min(quarter(), this.#since - this.#start)),
      ArrowRight: () => shift(Math.min(quarter(), history.now - this.#until)),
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
    this.#load(Math.min(history.now - HOUR, this.#since));
  }

  /** @param {number} from */
  async #load(from) {
    const { oldest, now } = this.#history;
    const start = Math.min(Math.max(oldest, from), now - 1000);
    // Finer steps than the daemon's drains would show nothing more.
    const count = Math.min(PLOT.steps, Math.ceil((now - start) / 1000));
    const url = new URL(`stalls${linkTo(stamp(start), stamp(now))}&steps=${count}`, location.href);
    [url.username, url.password] = ["", ""];
    this.#status.textContent = "Reading the history…";
    try {
      const answer = await fetch(url);
      if (!answer.ok) throw new Error(await answer.text());
      const { recorded, reasons } = /** @type {Stalls} */ (await answer.json());
      this.#steps = recorded.map((seconds, index) =>
        seconds > 0 ? page.reasons.map(([name]) => (reasons[name]?.[index] ?? 0) / seconds) : null,
      );
    } catch (error) {
      this.#status.textContent = `No chart: ${error instanceof Error ? error.message : error}`;
      return;
    }
    [this.#start, this.#step] = [start, (now - start) / count];
    const sums = this.#steps.map((means) => (means ?? []).reduce((a, b) => a + b, 0));
    this.#peak = Math.max(0.01, ...sums);
    const legend = page.reasons.flatMap(([name], reason) => {
      const shows = this.#steps.some((means) => means && means[reason] >= this.#peak / 100);
      return shows ? tinted(reason, make("span", {}, name)) : [];
    });
    byId("history-legend", HTMLElement).replaceChildren(...legend);
    this.#select(this.#since, this.#until);
  }

  /** @param {number} time */
  #x(time) {
    const share = (time - this.#start) / (this.#history.now - this.#start);
    return Math.round(PLOT.left + share * (this.#canvas.clientWidth - PLOT.left));
  }

  /** @param {number} x */
  #time(x) {
    const share = Math.min(1, Math.max(0, (x - PLOT.left) / (this.#canvas.clientWidth - PLOT.left)));
    return this.#start + share * (this.#history.now - this.#start);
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
    this.#since = Math.min(Math.max(this.#start, from), this.#history.now - 100);
    this.#until = Math.max(Math.min(this.#history.now, to), this.#since + 100);
    const [since, until] = [this.#since, this.#until].map((time) => localTime(time).slice(0, 19));
    this.#status.textContent = `${since} to ${until}. Drag to choose a window.`;
    this.#draw();
  }

  #open() {
    if (this.#steps.length > 0) location.assign(linkTo(stamp(this.#since), stamp(this.#until)));
  }

  #draw() {
    const floor = PLOT.top + PLOT.height;
    const { pen, width, theme } = surface(this.#canvas, floor + PLOT.axis);
    if (this.#steps.length === 0) return;
    const [left, right] = [this.#x(this.#since), this.#x(this.#until)];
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
    for (const { at, label } of clockTicks(this.#start, this.#history.now, width - PLOT.left)) {
      pen.fillRect(this.#x(at), floor, 1, 14);
      pen.fillText(label, this.#x(at) + 5, floor + 11);
    }
    [pen.strokeStyle, pen.lineWidth] = [theme.accent, 1.5];
    pen.strokeRect(left + 0.5, 1.5, right - left - 1, floor - 2);
  }
}

/** @param {number} millis */
function stamp(millis) {
  return new Date(millis).toISOString();
}

/**
 * The query for another window, with the same filters. An empty time is the daemon's default.
 * @param {string} since
 * @param {string} until
 */
function linkTo(since, until) {
  const query = new URLSearchParams(location.search);
  query.set("since", since);
  query.set("until", until);
  return `?${query}`;
}
