// The bar that chooses which waits the flame graph and the timeline show.
import { choiceOf, entriesOf } from "./choices.js";
import { IDLE, RUNNING, entries, isSubjectOf, page, reasonsOf, threads, timeOf } from "./data.js";
import { byId, duration, make, tinted } from "./dom.js";
import { bind, recall, remember } from "./state.js";
/** @import { Choice } from "./choices.js" */
/** @import { Entry } from "./data.js" */

/**
 * @typedef {object} Narrowed
 * @property {Entry[]} shown
 * @property {Choice?} choice
 * @property {(entry: Entry) => boolean} isWanted whether its thread and cgroup pass
 */

/** How many names the thread field suggests. It takes any. */
const SUGGESTIONS = 500;

export class Filters {
  #thread = byId("thread", HTMLInputElement);
  #cgroup = byId("cgroup", HTMLSelectElement);
  #view = byId("view", HTMLSelectElement);
  #idle = byId("idle", HTMLInputElement);
  #only = byId("only", HTMLButtonElement);
  #choice = choiceOf(recall("only"));
  #reason = recall("reason");
  #show;

  /** @param {(narrowed: Narrowed) => void} show */
  constructor(show) {
    this.#show = show;
    const whole = threads.flatMap(({ process, name }) => [process, name]);
    const names = new Set([...entries.map((entry) => entry.comm), ...whole]);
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
      bind(control, () => this.#apply());
    }
    this.#only.addEventListener("click", () => this.only(null));
    this.#apply();
  }

  /**
   * Shows only the waits of a finding or box, or all again.
   * @param {Choice?} choice
   */
  only(choice) {
    [this.#choice, this.#reason] = [choice, ""];
    this.#apply();
    remember("only", choice?.key ?? "");
  }

  #apply() {
    const [isNamed, cgroup, choice] = [this.#threadTest(), this.#cgroup.value, this.#choice];
    const below = cgroup.endsWith("/") ? cgroup : `${cgroup}/`;
    const [withIdle, view] = [this.#idle.checked, this.#view.value];
    const isInView = (/** @type {Entry} */ { verdict }) =>
      verdict === RUNNING ? view !== "off-cpu" : view !== "on-cpu" && (withIdle || verdict !== IDLE);
    const isWanted = (/** @type {Entry} */ entry) =>
      (!cgroup || entry.cgroup === cgroup || entry.cgroup.startsWith(below)) && isNamed(entry);
    const all = choice ? entriesOf(choice) : entries.filter((it) => isSubjectOf(it, view) && isInView(it));
    const passing = all.filter(isWanted);
    const reasons = reasonsOf(passing);
    const chosen = reasons.find(({ name }) => name === this.#reason);
    this.#reason = chosen?.name ?? "";
    this.#drawLegend(reasons);
    this.#only.hidden = !choice;
    this.#only.textContent = choice && `✕ Only: ${choice.label}`;
    const shown = chosen ? passing.filter((entry) => entry.reason === chosen.reason) : passing;
    this.#show({ shown, choice, isWanted });
    remember("reason", this.#reason);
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
        this.#reason = this.#reason === name ? "" : name;
        this.#apply();
        legend.querySelectorAll("button")[index].focus();
      };
      const properties = { onclick, ariaPressed: `${name === this.#reason}` };
      return tinted(reason, make("button", properties, name, make("small", {}, ` ${duration(time)}`)));
    });
    legend.replaceChildren(...buttons);
  }
}
