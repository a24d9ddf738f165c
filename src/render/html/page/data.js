// The profile, as data.rs wrote it. Times are nanoseconds from the recording's start.

/**
 * @typedef {object} Page
 * @property {string} origin
 * @property {{status: string, sentences: string[]}} lead
 * @property {string[]} notes
 * @property {{headline: string, items: {text: string}[]}?} changes
 * @property {number} start milliseconds since 1970
 * @property {number} length
 * @property {number} zone seconds ahead of UTC
 * @property {number?} threshold
 * @property {number} leftOffTimeline
 * @property {boolean} showIdle
 * @property {string} view
 * @property {string?} by
 * @property {[name: string, colour: string][]} reasons
 * @property {Paragraph[][]} findings
 * @property {number} untoldFindings
 * @property {{nodes: GraphNode[], omitted: number}} graph
 * @property {{filters: [string, string][], gaps: string[], fault: string?}?} served
 * @property {History?} history
 * @property {(Who & {entries: EntryRow[], waits: WaitRow[]})[]} threads
 * @property {string[]} texts
 * @property {[name: string, isKernel: boolean][]} frames
 * @property {[parent: number, frame: number][]} tree
 *
 * @typedef {{name: string, process: string, pid: number, tid: number, goroutines: boolean}} Who
 * @typedef {[number, number, number, number, number, number, boolean]} Sum
 * @typedef {[number, number, number, number, number | null, number | null, number | null]} Place
 * @typedef {[name: number, stack: number | null, meanwhile: number | null]} WokenBy
 * @typedef {[Sum, Place, WokenBy | null]} EntryRow
 * @typedef {[number, number, number, number, number, number, boolean]} WaitRow
 *
 * @typedef {object} Paragraph
 * @property {string} headline
 * @property {[string, string][]} facts
 * @property {number?} stack
 * @property {Part[]} parts
 * @property {number} reason
 *
 * @typedef {{node: number, tids: number[], who: string, time: number}} Part
 *
 * @typedef {object} GraphNode
 * @property {Part} part
 * @property {string} what
 * @property {string} site
 * @property {number} reason
 * @property {string} verdict
 * @property {[to: number, share: number][]} arrows
 * @property {[verb: string, name: string]?} end
 *
 * @typedef {object} History in milliseconds since 1970
 * @property {number} oldest
 * @property {number} now
 * @property {[number, number]} window
 * @property {[string, string]} fields
 * @property {string} zone
 *
 * @typedef {Who & {entries: Entry[], waits: Wait[]}} Thread
 * @typedef {ReturnType<typeof entryOf>} Entry
 * @typedef {ReturnType<typeof waitOf>} Wait
 */

/** @type {Page} */
export const page = JSON.parse(document.getElementById("data")?.textContent ?? "");
export const VERDICTS = ["stalled", "unclear", "idle", "running"];
export const IDLE = 2;
export const RUNNING = 3;

/** @type {Thread[]} */
export const threads = page.threads.map((thread, index) => {
  const own = thread.entries.map((row) => entryOf(row, index));
  return { ...thread, entries: own, waits: thread.waits.map((row) => waitOf(row, own)) };
});

export const entries = threads.flatMap((thread) => thread.entries);

/** @type {Map<number, number[]>} */
const paths = new Map();

/**
 * A stack's frames, outermost first.
 * @param {number} stack
 */
export function pathOf(stack) {
  let path = paths.get(stack);
  if (!path) {
    path = [];
    for (let node = stack; node !== 0; node = page.tree[node][0]) path.push(page.tree[node][1]);
    paths.set(stack, path.reverse());
  }
  return path;
}

/**
 * Whether an entry is of what a view is about: goroutines, or else threads. Their times overlap.
 * @param {Entry} entry
 * @param {string} view
 */
export function isSubjectOf(entry, view) {
  return threads[entry.thread].goroutines === (view === "goroutines");
}

/** @param {readonly Entry[]} some */
export function timeOf(some) {
  return some.reduce((sum, entry) => sum + entry.time, 0);
}

/**
 * The number of waits, as a finding counts them. The run-queue time after a block is a wait of its
 * own only where that block is not among the entries.
 * @param {readonly Entry[]} some
 */
export function waitsIn(some) {
  const placeOf = (/** @type {Entry} */ { thread, stack }) => thread * page.tree.length + stack;
  const wakeups = some.filter((entry) => entry.count === 0 && entry.timed > 0);
  const alone = new Set(wakeups.map(placeOf));
  let [count, timed] = [0, 0];
  for (const entry of some) {
    if (entry.isBlocked && alone.size > 0) alone.delete(placeOf(entry));
    count += entry.count;
    if (entry.count > 0) timed += entry.timed;
  }
  for (const entry of wakeups) if (alone.has(placeOf(entry))) timed += entry.timed;
  return Math.max(count, timed);
}

/**
 * The number of threads, without kinds of goroutine.
 * @param {readonly Entry[]} some
 */
export function threadsIn(some) {
  const own = [...new Set(some.map((entry) => entry.thread))].map((index) => threads[index]);
  return new Set(own.filter((thread) => !thread.goroutines).map((thread) => thread.tid)).size;
}

/**
 * The reasons that have time in some entries, the longest first.
 * @param {readonly Entry[]} some
 */
export function reasonsOf(some) {
  const sums = page.reasons.map(([name, colour], reason) => ({ reason, name, colour, time: 0 }));
  for (const entry of some) sums[entry.reason].time += entry.time;
  return sums.filter((sum) => sum.time > 0).sort((a, b) => b.time - a.time);
}

/** @param {EntryRow} row @param {number} thread */
function entryOf([sum, place, wokenBy], thread) {
  const [time, count, reason, verdict, node, timed, isBlocked] = sum;
  const [comm, cgroup, what] = [page.texts[place[1]], page.texts[place[2]], page.texts[place[3]]];
  const [stack, , , , object, rival, key] = place;
  return {
    thread, time, count, reason, verdict, node, stack, comm, cgroup, what, object, rival, wokenBy,
    key, timed, isBlocked,
  };
}

/** @param {WaitRow} row @param {Entry[]} own */
function waitOf([entry, start, woken, end, length, cpu, open], own) {
  return { entry: own[entry], start, woken, end, length, cpu, open };
}
