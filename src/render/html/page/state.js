// What the reader has chosen. It stands after the address's `#`, so a link gives the same view.
import { pinnedQuery } from "./daemon.js";
import { page } from "./data.js";

/** What means nothing in another window, or under other filters. */
const OF_THIS_PROFILE = ["only", "zoom", "span", "wait"];

const state = new URLSearchParams(location.hash.slice(1));

// The views read the state once, as they are built.
addEventListener("hashchange", () => location.reload());

/** @param {string} key */
export function recall(key) {
  return state.get(key) ?? "";
}

/** @param {string} key */
export function recallAll(key) {
  return state.getAll(key);
}

/**
 * Notes a choice, or with no value forgets it. That also fixes the window in time, since "the last
 * 15 minutes" would soon have other findings.
 * @param {string} key
 * @param {string[]} values
 */
export function remember(key, ...values) {
  const kept = values.length === 1 && values[0] === "" ? [] : values;
  if (JSON.stringify(kept) === JSON.stringify(state.getAll(key))) return;
  state.delete(key);
  for (const value of kept) state.append(key, value);
  history.replaceState(null, "", `${page.history ? pinnedQuery() : ""}#${state}`);
}

/**
 * Sets a control from the address, and keeps it there under its id while it is not as it is now.
 * @param {HTMLInputElement | HTMLSelectElement} control
 * @param {() => void} onInput
 */
export function bind(control, onInput) {
  const box = control instanceof HTMLInputElement && control.type === "checkbox" ? control : null;
  const read = () => (box ? `${Number(box.checked)}` : control.value);
  const usual = read();
  const wanted = recall(control.id) || usual;
  if (box) box.checked = wanted === "1";
  else control.value = wanted;
  // A menu may lack that choice.
  if (!box && control.value !== wanted) control.value = usual;
  control.addEventListener("input", () => {
    onInput();
    remember(control.id, read() === usual ? "" : read());
  });
}

/**
 * Opens another page of the daemon, with the choices that still apply there.
 * @param {string} query
 * @param {string[]} dropped the keys of more that do not
 */
export function visit(query, ...dropped) {
  const kept = new URLSearchParams(state);
  for (const key of [...OF_THIS_PROFILE, ...dropped]) kept.delete(key);
  const isHere = query === location.search;
  location.assign(`${query}${kept.size > 0 ? "#" : ""}${kept}`);
  // With a fragment, an equal query would load nothing.
  if (isHere && kept.size > 0) location.reload();
}
