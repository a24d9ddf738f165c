// The bar that chooses which waits the flame graph and the timeline show.
import { IDLE, RUNNING, entries, isSubjectOf, page, reasonsOf, threads, timeOf } from "./data.js";
import { byId, duration, make, tinted } from "./dom.js";
/** @import { Entry } from "./data.js" */

/** How many names the thread field suggests. It takes any. */
const SUGGESTIONS = 500;

export class Filters {
  #thread = byId("thread", HTMLInputElement);
  #cgroup = byId("cgroup", HTMLSelectElement);
  #view = byId("view", HTMLSelectElement);
  #idle = byId("idle", HTMLInputElement);
  #only = byId("only", HTMLButtonElement);
  /** @type {number[]?} nodes of the wait-for graph */
  #nodes = null;
  /** @type {number?} */
  #reason = null;
  #show;

  /** @param {(shown: Entry[]) => void} show */
  constructor(show) {
    this.#show = show;
    const names = new Set([...entries.map((entry) => entry.comm), ...threads.map((it) => it.name)]);
    const suggestions = [...names].slice(0, SUGGESTIONS).map((value) => make("option", { value }));
    byId("thread-names", HTMLElement).append(...suggestions);
    for (const path of [...new Set(entries.map((entry) => entry.cgroup))].sort()) {
      if (path) this.#cgroup.append(make("option", { value: path }, path));
    }
    const first = entries.filter((entry) => isSubjectOf(entry, page.view));
    const busy = timeOf(first.filter((entry) => entry.verdict < IDLE));
    const hasGoroutines = threads.some((thread) => thread.goroutines);
    byId("goroutines", HTMLElement).hidden = !hasGoroutines;
    this.#view.value = page.view;
    this.#view.hidden = !hasGoroutines && !entries.some((entry) => entry.verdict === RUNNING);
    this.#idle.checked = page.showIdle || (!page.findings.length && busy < timeOf(first) / 100);
    for (const control of [this.#thread, this.#cgroup, this.#view, this.#idle]) {
      control.addEventListener("input", () => this.#apply());
    }
    this.#only.addEventListener("click", () => this.only(null, ""));
    this.#apply();
  }

  /**
   * Shows only some nodes of the wait-for graph, or all again.
   * @param {number[]?} nodes
   * @param {string} label
   */
  only(nodes, label) {
    [this.#nodes, this.#reason] = [nodes, null];
    this.#only.hidden = !nodes;
    this.#only.textContent = `✕ Only: ${label}`;
    this.#apply();
  }

  #apply() {
    const [isNamed, cgroup, nodes] = [this.#threadTest(), this.#cgroup.value, this.#nodes];
    const below = cgroup.endsWith("/") ? cgroup : `${cgroup}/`;
    const [withIdle, view] = [this.#idle.checked, this.#view.value];
    const isInView = (/** @type {Entry} */ { verdict }) =>
      verdict === RUNNING ? view !== "off-cpu" : view !== "on-cpu" && (withIdle || verdict !== IDLE);
    const passing = entries.filter(
      (entry) =>
        (nodes ? nodes.includes(entry.node) : isSubjectOf(entry, view) && isInView(entry)) &&
        (!cgroup || entry.cgroup === cgroup || entry.cgroup.startsWith(below)) &&
        isNamed(entry),
    );
    const reasons = reasonsOf(passing);
    if (!reasons.some(({ reason }) => reason === this.#reason)) this.#reason = null;
    this.#drawLegend(reasons);
    const chosen = this.#reason;
    this.#show(chosen === null ? passing : passing.filter((entry) => entry.reason === chosen));
  }

  /**
   * A whole `name/id` stands for that thread or process, any other text for names that hold it.
   * @returns {(entry: Entry) => boolean}
   */
  #threadTest() {
    const text = this.#thread.value;
    if (!text) return () => true;
    const exact = threads.map(({ name, process }) => name === text || process === text);
    if (exact.includes(true)) return (entry) => exact[entry.thread];
    const part = text.toLowerCase();
    const holds = threads.map(({ name, process }) => `${name}\n${process}`.toLowerCase().includes(part));
    return (entry) => holds[entry.thread] || entry.comm === text;
  }

  /** @param {ReturnType<typeof reasonsOf>} reasons */
  #drawLegend(reasons) {
    const legend = byId("legend", HTMLElement);
    const buttons = reasons.map(({ reason, name, time }, index) => {
      const onclick = () => {
        this.#reason = this.#reason === reason ? null : reason;
        this.#apply();
        legend.querySelectorAll("button")[index].focus();
      };
      const properties = { onclick, ariaPressed: `${reason === this.#reason}` };
      return tinted(reason, make("button", properties, name, make("small", {}, ` ${duration(time)}`)));
    });
    legend.replaceChildren(...buttons);
  }
}
