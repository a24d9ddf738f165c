// Puts the page together.
import { RUNNING, VERDICTS, entries, isSubjectOf, page, timeOf } from "./data.js";
import { byId, counted, duration, make, withKeys } from "./dom.js";
import { Filters } from "./filters.js";
import { showFindings } from "./findings.js";
import { Flame } from "./flame.js";
import { showGraph } from "./graph.js";
import { Chart } from "./history.js";
import { Timeline } from "./timeline.js";

function followTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const use = (/** @type {boolean} */ dark) => (dataset.theme = dark ? "dark" : "light");
  system.addEventListener("change", () => use(system.matches));
  byId("theme", HTMLElement).addEventListener("click", () => use(dataset.theme !== "dark"));
  use(system.matches);
}

function showSummary() {
  const own = entries.filter((entry) => isSubjectOf(entry, page.view));
  const waits = counted(own.reduce((sum, entry) => sum + entry.count, 0), "wait");
  const rows = new Set(own.map((entry) => entry.thread)).size;
  const who =
    page.view === "goroutines" ? `${counted(rows, "kind")} of goroutine` : `${counted(rows, "thread")}, ${waits}`;
  document.title = `offcpud: ${page.origin}`;
  byId("origin", HTMLElement).append(`${page.origin}: ${who}`);
  VERDICTS.forEach((name, verdict) => {
    const time = timeOf(own.filter((entry) => entry.verdict === verdict));
    if (time === 0 && verdict === RUNNING) return;
    byId("totals", HTMLElement).append(make("b", {}, duration(time)), ` ${name} `);
  });
  const notes = byId("notes", HTMLElement);
  notes.hidden = page.notes.length === 0;
  notes.append(`Note: ${page.notes.join("; ")}.`);
}

followTheme();
showSummary();
if (page.history) new Chart(page.history);

const views = [new Flame(), new Timeline()];
const filters = new Filters((shown) => views.forEach((view) => view.show(shown)));
showFindings((nodes, label) => filters.only(nodes, label));
showGraph((nodes, label) => filters.only(nodes, label));

withKeys(document.documentElement, {
  "/": () => byId("search", HTMLElement).focus(),
  i: () => byId("idle", HTMLElement).click(),
  b: () => byId("bottom-up", HTMLElement).click(),
  k: () => byId("kernel", HTMLElement).click(),
  f: () => byId("flame", HTMLElement).focus(),
  t: () => byId("timeline", HTMLElement).focus(),
});
