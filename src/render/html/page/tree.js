// The flame graph's call tree. A node finds its children only once it is wide enough to be drawn,
// so the work follows the pixels and not the number of stacks.
import { IDLE, page, pathOf, reasonsOf, threads, threadsIn, timeOf, waitsIn } from "./data.js";
/** @import { Entry } from "./data.js" */

/** @typedef {{group: string, bottomUp: boolean, kernel: boolean}} Shape */
/** @typedef {{entry: Entry, label: string, path: number[], length: number}} Strand */

/** @type {Record<string, (entry: Entry) => string>} */
const GROUPS = {
  comm: (entry) => entry.comm,
  thread: (entry) => threads[entry.thread].name,
  process: (entry) => threads[entry.thread].process,
  cgroup: (entry) => entry.cgroup,
  reason: (entry) => page.reasons[entry.reason][0],
  key: (entry) => page.texts[entry.key ?? 0],
};

export class Call {
  /** @type {Call[] | undefined} */
  #children;
  /** @type {{reasons: ReturnType<typeof reasonsOf>, idle: number} | undefined} */
  #mix;
  /** @type {{waits: number, threads: number} | undefined} */
  #counts;
  #strands;
  #bottomUp;

  /**
   * @param {Call?} parent
   * @param {number | string} key a frame, or the name of a group
   * @param {Strand[]} strands the stacks that pass through it
   * @param {boolean} bottomUp
   */
  constructor(parent, key, strands, bottomUp) {
    this.parent = parent;
    this.key = key;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.time = strands.reduce((sum, strand) => sum + strand.entry.time, 0);
    this.name = typeof key === "string" ? key : page.frames[key][0];
    this.isKernel = typeof key === "number" && page.frames[key][1];
    this.#strands = strands;
    this.#bottomUp = bottomUp;
  }

  /** @param {Entry[]} shown @param {Shape} shape */
  static root(shown, { group, bottomUp, kernel }) {
    const strands = shown.map((entry) => {
      const path = pathOf(entry.stack);
      let length = path.length;
      while (!kernel && length > 0 && page.frames[path[length - 1]][1]) length--;
      return { entry, label: GROUPS[group](entry), path, length };
    });
    return new Call(null, "all", strands, bottomUp);
  }

  /** The widest comes first. */
  get children() {
    if (this.#children) return this.#children;
    /** @type {Map<number | string, Strand[]>} */
    const groups = new Map();
    /** @type {number | string | undefined} */
    let lastKey;
    /** @type {Strand[]} */
    let group = [];
    for (const strand of this.#strands) {
      if (this.depth > strand.length) continue;
      const index = this.#bottomUp ? strand.length - 1 - this.depth : this.depth - 1;
      const key = index < 0 ? strand.label : strand.path[index];
      if (key !== lastKey) {
        group = groups.get(key) ?? [];
        groups.set(key, group);
        lastKey = key;
      }
      group.push(strand);
    }
    const calls = [...groups].map(([key, strands]) => new Call(this, key, strands, this.#bottomUp));
    this.#children = calls.sort((a, b) => b.time - a.time);
    return this.#children;
  }

  /**
   * Its time by reason, and how much of that is idle.
   * @returns {{reasons: ReturnType<typeof reasonsOf>, idle: number}}
   */
  get mix() {
    if (this.parent && this.parent.#strands.length === this.#strands.length) return this.parent.mix;
    if (!this.#mix) {
      const own = this.#strands.map((strand) => strand.entry);
      const idle = timeOf(own.filter((entry) => entry.verdict === IDLE));
      this.#mix = { reasons: reasonsOf(own), idle };
    }
    return this.#mix;
  }

  get counts() {
    if (!this.#counts) {
      const own = this.#strands.map((strand) => strand.entry);
      this.#counts = { waits: waitsIn(own), threads: threadsIn(own) };
    }
    return this.#counts;
  }

  /**
   * The names that lead to it from the root.
   * @returns {string[]}
   */
  get names() {
    return this.parent ? [...this.parent.names, this.name] : [];
  }

  /**
   * The call that some names lead to, as far as they do.
   * @param {string[]} names
   * @returns {Call}
   */
  descend([name, ...rest]) {
    return this.children.find((child) => child.name === name)?.descend(rest) ?? this;
  }

  /**
   * Which names a search matches, and the time of the stacks that hold one, each counted once.
   * @param {string} text
   */
  search(text) {
    const labels = new Set(this.#strands.map((strand) => strand.label));
    const pattern = patternOf(text, [...page.frames.map(([name]) => name), ...labels]);
    const frames = page.frames.map(([name]) => pattern.test(name));
    for (const label of labels) if (!pattern.test(label)) labels.delete(label);
    let time = 0;
    for (const { entry, label, path, length } of this.#strands) {
      const first = path.findIndex((frame) => frames[frame]);
      if (labels.has(label) || (first >= 0 && first < length)) time += entry.time;
    }
    const has = (/** @type {Call} */ { key }) => (typeof key === "string" ? labels.has(key) : frames[key]);
    return { has, time };
  }
}

/**
 * The text itself if a name holds it or it is no regular expression, and otherwise that expression.
 * @param {string} text
 * @param {string[]} names
 */
function patternOf(text, names) {
  const literal = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  try {
    return names.some((name) => literal.test(name)) ? literal : new RegExp(text, "i");
  } catch {
    return literal;
  }
}
