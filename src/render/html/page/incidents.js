// The daemon's incidents, each a link to the page of its window.
import { askForJson, incident, messageOf } from "./daemon.js";
import { byId, localTime, make } from "./dom.js";

/**
 * @typedef {object} Incident an item of /incidents, in seconds since 1970
 * @property {string} id
 * @property {number} start
 * @property {number?} end
 * @property {string} state
 * @property {string} service
 * @property {string} cgroup
 * @property {string} symptom
 * @property {string} cause
 * @property {string} page
 */

export async function showIncidents() {
  const [status, list] = [byId("incidents-status", HTMLElement), byId("incident-list", HTMLElement)];
  byId("incidents", HTMLElement).hidden = false;
  try {
    /** @type {{incidents: Incident[], detecting?: boolean}} */
    const { incidents, detecting } = await askForJson("incidents");
    for (const each of incidents) list.append(itemOf(each));
    const open = incidents.filter(({ state }) => state === "open").length;
    status.textContent = incidents.length > 0 ? `${open} open, ${incidents.length} in all.` : "None.";
    if (detecting === false) status.textContent = "The daemon is set not to look for any.";
  } catch (error) {
    status.textContent = `The list cannot be read: ${messageOf(error)}`;
  }
  list.hidden = list.childElementCount === 0;
  const marked = list.querySelector("[aria-current]");
  if (marked instanceof HTMLElement) list.scrollTop = marked.offsetTop;
}

/** @param {Incident} incident */
function itemOf({ id, start, end, state, service, cgroup, symptom, cause, page }) {
  const [from, to] = [start, end ?? start].map((seconds) => localTime(seconds * 1000).slice(0, 19));
  const isOneDay = from.slice(0, 10) === to.slice(0, 10);
  const when = end === null ? `from ${from}` : `${from} to ${isOneDay ? to.slice(11) : to}`;
  const link = make(
    "a",
    { href: page, ariaCurrent: id === incident ? "page" : null },
    make("span", { className: state === "open" ? "state open" : "state" }, state),
    make("time", {}, when),
    make("b", { title: cgroup }, service),
    make("span", {}, symptom, make("small", {}, cause)),
  );
  return make("li", {}, link);
}
