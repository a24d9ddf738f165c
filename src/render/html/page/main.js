// Puts the page together.
import { served } from "./daemon.js";
import { RUNNING, VERDICTS, entries, isSubjectOf, page, timeOf, waitsIn } from "./data.js";
import { byId, counted, duration, make, withKeys } from "./dom.js";
import { Filters } from "./filters.js";
import { Findings } from "./findings.js";
import { Flame } from "./flame.js";
import { WaitGraph } from "./graph.js";
import { Chart } from "./history.js";
import { showIncidents } from "./incidents.js";
import { recall, remember } from "./state.js";
import { Timeline } from "./timeline.js";
import { labelOf, offerProcess, showWindow } from "./window.js";
/** @import { Choice } from "./choices.js" */

function followTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const use = (/** @type {boolean} */ dark) => (dataset.theme = dark ? "dark" : "light");
  system.addEventListener("change", () => {
    use(system.matches);
    remember("theme");
  });
  byId("theme", HTMLElement).addEventListener("click", () => remember("theme", use(dataset.theme !== "dark")));
  use(recall("theme") ? recall("theme") === "dark" : system.matches);
}

function showSummary() {
  const own = entries.filter((entry) => isSubjectOf(entry, page.view));
  const waits = counted(waitsIn(own), "wait");
  const rows = new Set(own.map((entry) => entry.thread)).size;
  const who =
    page.view === "goroutines" ? `${counted(rows, "kind")} of goroutine` : `${counted(rows, "thread")}, ${waits}`;
  document.title = `offcpud: ${page.origin}`;
  byId("origin", HTMLElement).append(`${page.origin}: ${who}`);
  if (served.length > 0) byId("origin", HTMLElement).append(`; filters: ${served.map(labelOf).join(", ")}`);
  // Zeros would say that nothing was stalled.
  byId("totals", HTMLElement).hidden = entries.length === 0;
  VERDICTS.forEach((name, verdict) => {
    const time = timeOf(own.filter((entry) => entry.verdict === verdict));
    if (time === 0 && verdict === RUNNING) return;
    byId("totals", HTMLElement).append(make("b", {}, duration(time)), ` ${name} `);
  });
  const notes = byId("notes", HTMLElement);
  notes.hidden = page.notes.length === 0;
  notes.append(`Note: ${page.notes.join("; ")}.`);
}

function showChanges() {
  if (!page.changes) return;
  const { headline, items } = page.changes;
  const [first, ...others] = items.map((item) => item.text);
  const list = make("ul", {}, ...others.map((text) => make("li", {}, text)));
  const changes = byId("changes", HTMLElement);
  changes.hidden = false;
  changes.append(make("summary", {}, first ? `${headline}: ${first}` : headline), list);
}

function showGaps() {
  const { fault, gaps } = page.served ?? { fault: null, gaps: [] };
  const notice = byId("notice", HTMLElement);
  notice.hidden = gaps.length === 0;
  if (fault) notice.append(make("b", {}, `This cannot be opened: ${fault}. `));
  notice.append(gaps.join(" "));
  byId("summary", HTMLElement).hidden = page.served !== null && entries.length === 0;
}

/**
 * Narrows the views, and brings them onto the screen.
 * @param {Choice} choice
 */
function choose(choice) {
  filters.only(choice);
  const isBelow = byId("flame", HTMLElement).getBoundingClientRect().top > innerHeight - 100;
  if (isBelow) byId("filters", HTMLElement).scrollIntoView();
}

followTheme();
showSummary();
showChanges();
showGaps();
if (page.history) {
  showIncidents();
  showWindow(page.history);
  new Chart(page.history);
}

const [findings, graph] = [new Findings(choose), new WaitGraph(choose)];
const views = [new Flame(), new Timeline()];
const filters = new Filters(({ shown, choice, isWanted }) => {
  findings.follow(choice, isWanted);
  graph.follow(choice);
  for (const view of views) view.show(shown);
  if (page.history) offerProcess(isWanted);
});

withKeys(document.documentElement, {
  "/": () => byId("search", HTMLElement).focus(),
  i: () => byId("idle", HTMLElement).click(),
  b: () => byId("bottom-up", HTMLElement).click(),
  k: () => byId("kernel", HTMLElement).click(),
  f: () => byId("flame", HTMLElement).focus(),
  t: () => byId("timeline", HTMLElement).focus(),
});
