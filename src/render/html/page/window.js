// The controls that choose what the daemon reports on, and that save it.
import { ask, messageOf, pinnedQuery, queryFor, served } from "./daemon.js";
import { entries, page, threads } from "./data.js";
import { byId, localTime, make } from "./dom.js";
import { visit } from "./state.js";
/** @import { Entry, History } from "./data.js" */

/** How many processes the menu lists. The thread field reaches the others. */
const MENU_LENGTH = 500;

/** @param {History} history */
export function showWindow(history) {
  byId("window", HTMLElement).hidden = false;
  byId("window-summary", HTMLElement).append(byId("summary", HTMLElement));
  showTimes(history);
  showProcesses();
  showFilters();
  const query = queryFor(history.window);
  const name = `offcpud-${localTime(history.window[0]).slice(0, 19).replace(" ", "T").replaceAll(":", "")}`;
  withSaving("save-page", `${query}&download`, `${name}.html`);
  withSaving("save-recording", `profile${query}&format=perf`, `${name}.data`);
}

/**
 * Offers to narrow the whole page, if the filters below have left one of several processes.
 * @param {(entry: Entry) => boolean} isWanted
 */
export function offerProcess(isWanted) {
  const button = byId("narrow", HTMLButtonElement);
  const wanted = threads.filter((thread) => thread.entries.some(isWanted));
  const [pids, all] = [wanted, threads].map((some) => new Set(some.map(({ pid }) => pid)).size);
  button.hidden = pids !== 1 || all === 1;
  if (button.hidden) return;
  button.textContent = `Narrow the whole page to ${wanted[0].process}`;
  button.onclick = () => narrowTo(`${wanted[0].pid}`);
}

/** @param {History} history */
function showTimes({ fields, window, zone }) {
  const inputs = ["since", "until"].map((id) => byId(id, HTMLInputElement));
  inputs.forEach((input, index) => (input.defaultValue = fields[index]));
  byId("zone", HTMLElement).textContent = zone;
  const form = byId("times", HTMLFormElement);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    // The fields round to seconds, which can make the two ends equal.
    const isKept = !page.served?.fault && inputs.every(({ value }, index) => value === fields[index]);
    visit(queryFor(isKept ? window : inputs.map(({ value }) => value.trim())));
  });
  // Back can bring the page again as it was left, with what was meant for the next.
  addEventListener("pageshow", ({ persisted }) => persisted && form.reset());
}

function showProcesses() {
  const menu = byId("process", HTMLSelectElement);
  const processes = [...new Map(threads.map(({ pid, process }) => [pid, process]))];
  for (const [pid, name] of processes.slice(0, MENU_LENGTH)) menu.add(new Option(name, `${pid}`));
  menu.hidden = processes.length < 2;
  menu.addEventListener("change", () => {
    narrowTo(menu.value);
    menu.value = "";
  });
}

/** @param {string} pid */
function narrowTo(pid) {
  visit(pinnedQuery([...served.filter(([key]) => key !== "pid"), ["pid", pid]]), "thread", "cgroup");
}

function showFilters() {
  const buttons = served.map((filter) => {
    const onclick = () => visit(pinnedQuery(served.filter((other) => other !== filter)));
    return make("button", { className: "chip", title: "Remove this filter", onclick }, `✕ ${labelOf(filter)}`);
  });
  byId("served-filters", HTMLElement).append(...buttons);
}

/** @param {string[]} filter */
export function labelOf([key, value]) {
  const named = key === "pid" && threads.find(({ pid }) => `${pid}` === value);
  return named ? `process ${named.process}` : `${key} ${value}`.trim();
}

/** @param {string} id a button's @param {string} target @param {string} name the file's */
function withSaving(id, target, name) {
  const [button, status] = [byId(id, HTMLButtonElement), byId("save-status", HTMLElement)];
  button.disabled = entries.length === 0;
  button.addEventListener("click", async () => {
    status.textContent = "Saving…";
    try {
      const href = URL.createObjectURL(await ask(target));
      make("a", { href, download: name }).click();
      URL.revokeObjectURL(href);
      status.textContent = `Saved as ${name}.`;
    } catch (error) {
      status.textContent = `Not saved: ${messageOf(error)}`;
    }
  });
}
