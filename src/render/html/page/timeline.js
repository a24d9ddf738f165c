// A row for each thread, with the waits whose place in time is known.
import { IDLE, VERDICTS, page, threads, threadsIn } from "./data.js";
import { byId, clockTicks, counted, duration, factList, fitText, keepDrawn } from "./dom.js";
import { localTime, make, stackList, surface, withDrag, withKeys, withTooltip } from "./dom.js";
import { recall, remember } from "./state.js";
/** @import { Entry, Wait } from "./data.js" */

const [LANE, AXIS, NAMES, VISIBLE_LANES] = [20, 22, 170, 21];
/** The closest zoom, in nanoseconds across. */
const LEAST_SPAN = 10_000;

export class Timeline {
  #canvas = byId("timeline", HTMLCanvasElement);
  #scroller = byId("lanes", HTMLElement);
  #unzoom = byId("unzoom", HTMLButtonElement);
  /** @type {{name: string, waits: Wait[]}[]} */
  #lanes = [];
  #from = 0;
  #to = Math.max(page.length, LEAST_SPAN);
  /** @type {{lane: number, wait: Wait}?} */
  #chosen = null;
  /** The wait that the address asks for. It holds for what is shown first. */
  #wanted = recall("wait");

  constructor() {
    const canvas = this.#canvas;
    this.#scroller.addEventListener("scroll", () => this.#draw());
    this.#unzoom.addEventListener("click", () => this.#zoom(0, page.length));
    withDrag(canvas, {
      click: (x, y) => this.#choose(this.#at(x, y)),
      drag: (left, right, isDone) =>
        isDone ? this.#zoom(this.#time(left), this.#time(right)) : this.#draw([left, right]),
    });
    withTooltip(canvas, (x, y) => {
      const wait = this.#at(x, y)?.wait;
      return wait && [headlineOf(wait), "Click for its stack and waker"];
    });
    withKeys(canvas, {
      ArrowUp: () => this.#step(-1, 0),
      ArrowDown: () => this.#step(1, 0),
      ArrowLeft: () => this.#step(0, -1),
      ArrowRight: () => this.#step(0, 1),
      Enter: () => {
        const wait = this.#chosen?.wait;
        if (wait) this.#zoom(2 * wait.start - wait.end, 2 * wait.end - wait.start);
      },
      Escape: () => this.#zoom(0, page.length),
    });
    keepDrawn(canvas, () => this.#draw());
    const [from, to] = recall("span").split("-").map(Number);
    if (from < Math.min(to, page.length)) this.#zoom(from, to);
  }

  /** @param {Entry[]} shown */
  show(shown) {
    const passing = new Set(shown);
    this.#lanes = threads
      .map(({ name, waits }) => ({ name, waits: waits.filter((wait) => passing.has(wait.entry)) }))
      .filter((lane) => lane.waits.length > 0);
    byId("lanes-height", HTMLElement).style.height = `${AXIS + this.#lanes.length * LANE}px`;
    byId("timeline-note", HTMLElement).textContent = noteOn(this.#lanes.length, threadsIn(shown));
    const isWanted = (/** @type {Wait} */ wait) => keyOf(wait) === this.#wanted;
    const lane = this.#wanted ? this.#lanes.findIndex(({ waits }) => waits.some(isWanted)) : -1;
    const wait = this.#lanes[lane]?.waits.find(isWanted);
    this.#wanted = "";
    if (wait) this.#scrollTo(lane);
    this.#choose(wait && { lane, wait });
  }

  /** @param {number} time */
  #x(time, width = this.#canvas.clientWidth) {
    return NAMES + ((time - this.#from) / (this.#to - this.#from)) * (width - NAMES);
  }

  /** @param {number} x */
  #time(x) {
    return this.#from + ((x - NAMES) / (this.#canvas.clientWidth - NAMES)) * (this.#to - this.#from);
  }

  /** @param {number} from @param {number} to */
  #zoom(from, to) {
    this.#from = Math.max(0, Math.round(from));
    this.#to = Math.max(this.#from + LEAST_SPAN, Math.min(page.length, Math.round(to)));
    this.#unzoom.hidden = this.#from === 0 && this.#to >= page.length;
    this.#draw();
    remember("span", this.#unzoom.hidden ? "" : `${this.#from}-${this.#to}`);
  }

  /** @param {number} x @param {number} y */
  #at(x, y) {
    const lane = Math.floor((y - AXIS + this.#scroller.scrollTop) / LANE);
    if (x < NAMES || y < AXIS || !this.#lanes[lane]) return undefined;
    const wait = nearest(this.#lanes[lane].waits, this.#time(x));
    return x > this.#x(wait.start) - 4 && x < this.#x(wait.end) + 4 ? { lane, wait } : undefined;
  }

  /**
   * Chooses a neighbour of the chosen wait, and brings it into view.
   * @param {number} down
   * @param {number} right
   */
  #step(down, right) {
    const chosen = this.#chosen;
    const lane = chosen ? chosen.lane + down : 0;
    const waits = this.#lanes[lane]?.waits;
    if (!waits) return;
    const now = chosen ? (chosen.wait.start + chosen.wait.end) / 2 : this.#from;
    const wait = chosen && right ? waits[waits.indexOf(chosen.wait) + right] : nearest(waits, now);
    if (!wait) return;
    const half = (this.#to - this.#from) / 2;
    if (wait.end < this.#from || wait.start > this.#to) this.#zoom(wait.start - half, wait.start + half);
    this.#scrollTo(lane);
    this.#choose({ lane, wait });
  }

  /** @param {number} lane */
  #scrollTo(lane) {
    const [lowest, highest] = [(lane + 1 - VISIBLE_LANES) * LANE, lane * LANE];
    this.#scroller.scrollTop = Math.min(highest, Math.max(lowest, this.#scroller.scrollTop));
  }

  /** @param {{lane: number, wait: Wait} | undefined} chosen */
  #choose(chosen) {
    this.#chosen = chosen ?? null;
    byId("wait", HTMLElement).replaceChildren(...(chosen ? detailsOf(chosen.wait) : []));
    this.#draw();
    remember("wait", chosen ? keyOf(chosen.wait) : "");
  }

  /** @param {number[]} [dragged] */
  #draw(dragged) {
    const height = AXIS + Math.min(this.#lanes.length, VISIBLE_LANES) * LANE;
    const { pen, width, theme } = surface(this.#canvas, height);
    const scrolled = this.#scroller.scrollTop;
    const top = (/** @type {number} */ lane) => AXIS + lane * LANE - scrolled;
    const first = Math.floor(scrolled / LANE);
    this.#lanes.slice(first, first + VISIBLE_LANES + 1).forEach(({ name, waits }, index) => {
      const y = top(first + index);
      pen.fillStyle = (first + index) % 2 ? theme.card : theme.well;
      pen.fillRect(0, y, width, LANE);
      pen.fillStyle = theme.text;
      fitText(pen, name, 6, y + LANE / 2, NAMES - 12);
      this.#drawWaits(pen, waits, y + 3, width);
    });
    [pen.strokeStyle, pen.fillStyle] = [theme.text, theme.text];
    this.#drawChosen(pen, top);

    pen.clearRect(0, 0, width, AXIS);
    const millis = (/** @type {number} */ time) => page.start + time / 1e6;
    for (const { at, label } of clockTicks(millis(this.#from), millis(this.#to), width - NAMES)) {
      const x = Math.round(this.#x((at - page.start) * 1e6, width));
      pen.fillStyle = theme.soft;
      pen.fillRect(x, 4, 1, AXIS - 4);
      pen.fillText(label, x + 5, AXIS / 2);
    }
    pen.fillStyle = theme.soft;
    pen.fillText(`${duration(this.#to - this.#from)} across`, 6, AXIS / 2);
    pen.fillStyle = `${theme.accent}33`;
    if (dragged) pen.fillRect(dragged[0], 0, dragged[1] - dragged[0], height);
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Wait[]} waits
   * @param {number} y
   * @param {number} width
   */
  #drawWaits(pen, waits, y, width) {
    const clamped = (/** @type {number} */ time) => Math.min(width, Math.max(NAMES, this.#x(time, width)));
    const runqueue = page.reasons.find(([name]) => name === "runqueue")?.[1] ?? "";
    let painted = 0;
    for (const { entry, start, woken, end } of waits) {
      const [left, right] = [clamped(start), clamped(end)];
      // A wait inside pixels that are painted already changes nothing.
      if (end < this.#from || start > this.#to || right <= painted) continue;
      const length = Math.max(1, right - left > 4 ? right - left - 1 : right - left);
      painted = left + length;
      pen.globalAlpha = entry.verdict === IDLE ? 0.4 : 1;
      pen.fillStyle = page.reasons[entry.reason][1];
      pen.fillRect(left, y, length, LANE - 6);
      pen.fillStyle = runqueue;
      const ready = clamped(woken);
      if (woken > start && ready < painted) pen.fillRect(ready, y, painted - ready, LANE - 6);
    }
    pen.globalAlpha = 1;
  }

  /**
   * Outlines the chosen wait, and joins it to its waker's lane.
   * @param {CanvasRenderingContext2D} pen
   * @param {(lane: number) => number} top
   */
  #drawChosen(pen, top) {
    if (!this.#chosen) return;
    const { lane, wait } = this.#chosen;
    if (wait.end < this.#from) return;
    const [left, woken] = [Math.max(NAMES, this.#x(wait.start)), this.#x(wait.woken)];
    pen.lineWidth = 1.5;
    pen.strokeRect(left - 1, top(lane) + 2, this.#x(wait.end) - left + 2, LANE - 4);
    const waker = wait.entry.wokenBy && page.texts[wait.entry.wokenBy[0]];
    const from = this.#lanes.findIndex(({ name }) => name === waker);
    if (from < 0 || woken < NAMES) return;
    const [y0, y1] = [top(from) + LANE / 2, top(lane) + LANE / 2];
    pen.fillRect(woken - 0.75, y0, 1.5, y1 - y0);
    pen.beginPath();
    pen.arc(woken, y0, 3.5, 0, 2 * Math.PI);
    pen.fill();
  }
}

/** @param {number} lanes @param {number} all the threads that pass the filters */
function noteOn(lanes, all) {
  const direct = page.threshold ? `Waits of ${duration(page.threshold)} or more` : "Direct waits";
  const shortest = counted(page.leftOffTimeline, "wait");
  const leftOff = page.leftOffTimeline ? ` The shortest ${shortest} did not fit.` : "";
  const some = lanes < all ? `, which ${lanes} of ${counted(all, "thread")} had` : "";
  return `${direct}, and each stack's longest${some}.${leftOff} Drag to zoom.`;
}

/** @param {Wait} wait */
function keyOf({ entry, start }) {
  return `${threads[entry.thread].tid}-${start}`;
}

/** @param {Wait[]} waits at least one @param {number} time */
function nearest(waits, time) {
  const away = (/** @type {Wait} */ wait) => Math.max(wait.start - time, time - wait.end);
  return waits.reduce((best, wait) => (away(wait) < away(best) ? wait : best));
}

/** @param {Wait} wait */
function headlineOf({ entry, length, open }) {
  const waited = `${duration(length)}${open ? " or more" : ""}`;
  return `${threads[entry.thread].name} waited ${waited} for ${entry.what}`;
}

/** @param {Wait} wait */
function detailsOf(wait) {
  const { entry } = wait;
  const [waker, wakerStack, meanwhile] = entry.wokenBy ?? [null, null, null];
  const text = (/** @type {number?} */ id) => (id === null ? "" : page.texts[id]);
  const facts = [
    ["reason", `${page.reasons[entry.reason][0]}, ${VERDICTS[entry.verdict]}`],
    ["from", localTime(page.start + wait.start / 1e6)],
    ["until", wait.open ? "not ended" : localTime(page.start + wait.end / 1e6)],
    ["run queue", wait.end > wait.woken ? `${duration(wait.end - wait.woken)}, CPU ${wait.cpu}` : ""],
    ["on", text(entry.object)],
    ["woken by", text(waker)],
    ["lost to", text(entry.rival)],
    ["cgroup", entry.cgroup],
  ];
  const column = (/** @type {string} */ title, /** @type {Node} */ body) =>
    make("div", {}, make("h3", {}, title), body);
  const columns = [
    column(headlineOf(wait), factList(facts.filter(([, fact]) => fact))),
    column("Its stack", stackList(entry.stack)),
  ];
  if (wakerStack !== null) columns.push(column(`${text(waker)} woke it from`, stackList(wakerStack)));
  if (meanwhile !== null) columns.push(column("after waiting in", stackList(meanwhile)));
  return columns;
}
