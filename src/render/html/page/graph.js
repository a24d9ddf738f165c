// The wait-for graph. Arrows run from left to right, from waiters to what their wakers waited for.
import { boxChoices, choosing, markChoice } from "./choices.js";
import { entries, page } from "./data.js";
import { byId, counted, duration, keepDrawn, make, tinted } from "./dom.js";
/** @import { Choice, Choose } from "./choices.js" */
/** @import { GraphNode, Part } from "./data.js" */

const NODE = { least: 165, most: 250, height: 58, gapX: 66, gapY: 16, end: 120 };

/** @typedef {{node: GraphNode, button: HTMLButtonElement, column: number, row: number}} Cell */

export class WaitGraph {
  #pane = byId("graph", HTMLElement);
  #cells;

  /** @param {Choose} choose */
  constructor(choose) {
    const boxes = page.graph.nodes.map((node, index) => {
      const button = make("button", { className: `node ${node.verdict}` });
      return { node, button: choosing(button, boxChoices[index], choose), column: 0, row: -1 };
    });
    const [pane, cells] = [this.#pane, arrange(boxes)];
    this.#cells = cells;
    const omitted = `Not drawn: ${counted(page.graph.omitted, "smaller group")}, and idle ones.`;
    const note = make("p", { className: "empty", hidden: page.graph.omitted === 0 }, omitted);
    const draw = () => pane.replaceChildren(drawing(cells, pane.clientWidth - 16), note);
    if (cells.size === 0) {
      const why = entries.length > 0 ? "The waits on this page are idle or small." : "There is no wait to draw.";
      pane.append(make("p", { className: "empty" }, why));
      return;
    }
    draw();
    keepDrawn(pane, draw);
  }

  /**
   * Marks the choice. Findings can tell of different threads of one box, and it shows the chosen.
   * @param {Choice?} choice
   */
  follow(choice) {
    markChoice(this.#pane, choice);
    for (const cell of this.#cells.values()) {
      const chosen = choice?.parts.find((part) => part.node === cell.node.part.node);
      cell.button.classList.toggle("chosen", chosen !== undefined);
      describe(cell, chosen ?? cell.node.part);
    }
  }
}

/**
 * Puts each node to the right of those that point at it, except where that closes a cycle.
 * @param {Cell[]} boxes
 */
function arrange(boxes) {
  const cells = new Map(boxes.map((cell) => [cell.node.part.node, cell]));
  const targets = (/** @type {Cell} */ { node }) => node.arrows.flatMap(([to]) => cells.get(to) ?? []);
  const seen = new Set();
  /** @type {Cell[]} */
  const order = [];
  const visit = (/** @type {Cell} */ cell) => {
    if (seen.has(cell)) return;
    seen.add(cell);
    targets(cell).forEach(visit);
    order.unshift(cell);
  };
  cells.forEach(visit);
  order.forEach((cell, index) => {
    for (const target of targets(cell).filter((it) => order.indexOf(it) > index)) {
      target.column = Math.max(target.column, cell.column + 1);
    }
  });
  /** @type {number[]} the first free row of each column */
  const free = [];
  const place = (/** @type {Cell} */ cell, /** @type {number} */ beside) => {
    if (cell.row >= 0) return;
    const columns = cell.node.end ? [cell.column, cell.column + 1] : [cell.column];
    cell.row = Math.max(beside, ...columns.map((column) => free[column] ?? 0));
    for (const column of columns) free[column] = cell.row + 1;
    for (const target of targets(cell)) place(target, cell.row);
  };
  for (const cell of cells.values()) if (cell.column === 0) place(cell, 0);
  return cells;
}

/**
 * @param {Map<number, Cell>} cells
 * @param {number} room
 */
function drawing(cells, room) {
  const all = [...cells.values()];
  const columns = Math.max(...all.map((cell) => cell.column)) + 1;
  const hasEnds = all.some((cell) => cell.column === columns - 1 && cell.node.end);
  const spare = room - (hasEnds ? NODE.end : -NODE.gapX);
  const width = Math.min(NODE.most, Math.max(NODE.least, spare / columns - NODE.gapX));
  const left = (/** @type {Cell} */ cell) => cell.column * (width + NODE.gapX);
  const middle = (/** @type {Cell} */ cell) => cell.row * (NODE.height + NODE.gapY) + NODE.height / 2;

  const arrows = shape("svg", { width: 1, height: 1, "aria-hidden": "true" });
  const area = make("div", { className: "drawing" }, arrows);
  area.style.height = `${Math.max(...all.map(middle)) + NODE.height / 2}px`;
  for (const cell of all) {
    const { node } = cell;
    const [x, y] = [left(cell) + width, middle(cell)];
    const box = `left:${left(cell)}px;top:${y - NODE.height / 2}px;width:${width}px;height:${NODE.height}px`;
    area.append(tinted(node.reason, styled(box, cell.button)));
    for (const [to, share] of node.arrows) {
      const target = cells.get(to) ?? cell;
      const isAhead = target.column > cell.column;
      // An arrow that closes a cycle runs back below the one that goes ahead.
      const from = isAhead ? [x, y] : [left(cell), y + 17];
      const tip = isAhead ? [left(target), middle(target)] : [left(target) + width, middle(target) + 17];
      arrows.append(...arrow(from, tip, 1 + 2 * share, `~${Math.round(share * 20) * 5}%`));
    }
    if (node.end) {
      const [verb, name] = node.end;
      const pill = make("span", { className: "end", title: `${verb} ${name}` }, name);
      area.append(styled(`left:${x + NODE.gapX}px;top:${y - 12}px;max-width:${NODE.end}px`, pill));
      arrows.append(...arrow([x, y], [x + NODE.gapX, y], 1, verb));
    }
  }
  return area;
}

/** @param {Cell} cell @param {Part} part */
function describe({ node: { what, site, verdict }, button }, { who, time }) {
  const spent = `${duration(time)} ${verdict === "running" ? "on a CPU" : `for ${what}`}`;
  const absent = button.disabled ? "\nThe filters leave these waits out" : "";
  button.title = `${who}: ${spent} (${verdict})\n${site}${absent}`;
  button.replaceChildren(make("b", {}, who), make("span", {}, spent), make("small", {}, site));
}

/** @param {number[]} from @param {number[]} to @param {number} weight @param {string} label */
function arrow([x0, y0], [x1, y1], weight, label) {
  const [bend, base] = [(x0 + x1) / 2, x1 - 8 * Math.sign(x1 - x0)];
  const curve = `M${x0} ${y0}C${bend} ${y0} ${bend} ${y1} ${base} ${y1}`;
  const text = shape("text", { x: bend, y: (y0 + y1) / 2 - 7 });
  text.textContent = label;
  return [
    shape("path", { class: "arrow", d: curve, "stroke-width": weight }),
    shape("path", { d: `M${x1} ${y1}L${base} ${y1 - 4.5}v9z` }),
    text,
  ];
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  return element;
}

/** @param {string} css @param {HTMLElement} element */
function styled(css, element) {
  element.style.cssText = css;
  return element;
}
