// Requests to the daemon that served the page, and links to its other pages.
import { page } from "./data.js";

/** The daemon's filters, by name and value. */
export const served = page.served?.filters ?? [];
/** The incident whose window this is. */
export const incident = new URLSearchParams(location.search).get("incident");
/** Parameters that another window does not inherit. */
const OF_THIS_WINDOW = ["incident", "baseline", "full"];

/**
 * The query for a window, or without one for the daemon's default. Times are milliseconds since
 * 1970, or text as the daemon reads it.
 * @param {(number | string)[]} window
 * @param {string[][]} [more] further parameters
 */
export function queryFor(window, more = served) {
  const times = window.map((time) => (typeof time === "string" ? time : new Date(time).toISOString()));
  const pairs = times.map((time, index) => [index === 0 ? "since" : "until", time]);
  return `?${new URLSearchParams([...pairs, ...more])}`;
}

/**
 * The query for this very window, whenever it is opened.
 * @param {string[][]} [filters]
 */
export function pinnedQuery(filters = served) {
  const window = page.served?.fault ? page.history?.fields : page.history?.window;
  const own = [...new URLSearchParams(location.search)].filter(([key]) => OF_THIS_WINDOW.includes(key));
  return queryFor(window ?? [], [...filters, ...own]);
}

/**
 * A route's answer, or an error with its refusal and the status as its cause. Unlike `fetch`, this
 * can use a token that stands in the page's address.
 * @param {string} target relative to the page
 * @returns {Promise<Blob>}
 */
export function ask(target) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("GET", target);
    request.responseType = "blob";
    request.onerror = () => reject(new Error("the daemon does not answer"));
    request.onload = async () => {
      const { status, response } = request;
      if (status === 200) resolve(response);
      else reject(new Error((await response.text()).trim() || `status ${status}`, { cause: status }));
    };
    request.send();
  });
}

/** @param {string} target */
export async function askForJson(target) {
  return JSON.parse(await (await ask(target)).text());
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : `${error}`;
}
