// What the views share: elements, canvases, and numbers as people read them.
import { page, pathOf } from "./data.js";

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new TypeError(`the page has no #${id}`);
}

/**
 * An element. Strings among its children become text, never markup.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * Gives an element the colour of a reason, for the style sheet to use.
 * @template {HTMLElement} T
 * @param {number} reason
 * @param {T} element
 */
export function tinted(reason, element) {
  element.style.setProperty("--reason", page.reasons[reason][1]);
  return element;
}

/** @param {string[][]} facts */
export function factList(facts) {
  const cells = facts.flatMap(([label, fact]) => [make("dt", {}, label), make("dd", {}, fact)]);
  return make("dl", { className: "facts" }, ...cells);
}

/**
 * A stack from the inside out.
 * @param {number} stack
 */
export function stackList(stack) {
  const items = pathOf(stack).map((frame) => {
    const [name, isKernel] = page.frames[frame];
    return make("li", { className: isKernel ? "kernel" : "" }, name);
  });
  return make("ol", { className: "stack" }, ...items.reverse());
}

/** @param {number} nanos */
export function duration(nanos) {
  const power = [9, 6, 3].find((digits) => nanos >= 10 ** digits * 0.9995) ?? 0;
  const value = nanos / 10 ** power;
  const decimals = power === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  const digits = decimals ? value.toFixed(decimals) : Math.round(value).toLocaleString("en");
  return `${digits} ${["ns", "µs", "ms", "s"][power / 3]}`;
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = whole > 0 ? (100 * part) / whole : 0;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(share < 9.95 ? 1 : 0)}%`;
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * `2025-01-31 03:12:45.678`, in the time zone in which the page was written.
 * @param {number} millis since 1970
 */
export function localTime(millis) {
  return new Date(millis + page.zone * 1000).toISOString().slice(0, -1).replace("T", " ");
}

/**
 * Round instants between two, with labels, about 130 pixels apart.
 * @param {number} from milliseconds since 1970
 * @param {number} to
 * @param {number} pixels
 */
export function clockTicks(from, to, pixels) {
  const seconds = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400];
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, ...seconds.map((step) => step * 1000)];
  const least = ((to - from) * 100) / Math.max(pixels, 100);
  const step = steps.find((each) => each >= least) ?? Math.ceil(least / 864e5) * 864e5;
  const cut = step < 1000 ? [11, 23] : step < 60e3 ? [11, 19] : step < 216e5 ? [11, 16] : [5, 16];
  const zone = page.zone * 1000;
  const ticks = [];
  for (let at = Math.ceil((from + zone) / step) * step - zone; at <= to; at += step) {
    ticks.push({ at, label: localTime(at).slice(cut[0], cut[1]) });
  }
  return ticks;
}

/**
 * Clears a canvas and gives it a height. It is then drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} height
 */
export function surface(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  // Browsers refuse larger canvases.
  const scale = Math.min(devicePixelRatio, 16384 / Math.max(width, height));
  [canvas.width, canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const style = getComputedStyle(canvas);
  const [card, well, line, text, soft, accent] = ["card", "well", "line", "text", "soft", "accent"]
    .map((name) => style.getPropertyValue(`--${name}`));
  pen.scale(scale, scale);
  pen.font = `11.5px ${style.fontFamily}`;
  // Without ligatures, which make 0× of 0x.
  pen.textRendering = "optimizeSpeed";
  pen.textBaseline = "middle";
  return { pen, width, theme: { card, well, line, text, soft, accent } };
}

/**
 * Draws as much of a text as fits.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} room
 */
export function fitText(pen, text, x, y, room) {
  if (room < 22) return;
  const width = pen.measureText(text).width;
  const kept = Math.floor((text.length * (room - 10)) / width);
  pen.fillText(width <= room ? text : `${text.slice(0, kept)}…`, x, y, room);
}

/**
 * Shows lines of text beside the pointer wherever `describe` has some.
 * @param {HTMLElement} element
 * @param {(x: number, y: number) => string[] | undefined} describe
 */
export function withTooltip(element, describe) {
  const tip = byId("tooltip", HTMLElement);
  element.addEventListener("pointerleave", () => (tip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const lines = event.buttons ? undefined : describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    tip.replaceChildren(...(lines ?? []).map((line) => make("div", {}, line)));
    tip.style.left = "0";
    const [x, y] = [event.clientX, event.clientY];
    const isLow = y + tip.offsetHeight + 24 > innerHeight;
    tip.style.left = `${Math.max(0, Math.min(x + 14, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${isLow ? y - tip.offsetHeight - 10 : y + 18}px`;
  });
}

/**
 * Tells a horizontal drag from a click.
 * @param {HTMLElement} element
 * @param {object} on
 * @param {(left: number, right: number, isDone: boolean) => void} on.drag
 * @param {(x: number, y: number) => void} on.click
 */
export function withDrag(element, on) {
  /** @type {number?} */
  let from = null;
  let hasMoved = false;
  /** @param {PointerEvent} event @param {boolean} isDone */
  const follow = ({ offsetX: x, offsetY: y }, isDone) => {
    if (from === null) return;
    hasMoved ||= Math.abs(x - from) > 4;
    if (hasMoved) on.drag(Math.min(from, x), Math.max(from, x), isDone);
    else if (isDone) on.click(x, y);
    if (isDone) from = null;
  };
  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    [from, hasMoved] = [event.offsetX, false];
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => follow(event, false));
  element.addEventListener("pointerup", (event) => follow(event, true));
  element.addEventListener("pointercancel", () => (from = null));
}

/**
 * Runs an action for each of some keys, unless the key is being typed into a field.
 * @param {HTMLElement} element
 * @param {Record<string, () => void>} actions
 */
export function withKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("[type=search], [type=text], select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/**
 * Redraws an element when its width or the theme changes.
 * @param {HTMLElement} element
 * @param {() => void} draw
 */
export function keepDrawn(element, draw) {
  let width = element.clientWidth;
  new ResizeObserver(() => {
    if (element.clientWidth !== width) requestAnimationFrame(draw);
    width = element.clientWidth;
  }).observe(element);
  new MutationObserver(draw).observe(document.documentElement, { attributeFilter: ["data-theme"] });
}
