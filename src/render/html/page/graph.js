// The wait-for graph. Arrows run from left to right, from waiters to what their wakers waited for.
import { page } from "./data.js";
import { byId, counted, duration, keepDrawn, make, tinted } from "./dom.js";
/** @import { GraphNode } from "./data.js" */

const NODE = { least: 165, most: 250, height: 58, gapX: 66, gapY: 16, end: 120 };

/** @typedef {{node: GraphNode, column: number, row: number}} Cell */

/** @param {(nodes: number[], label: string) => void} choose */
export function showGraph(choose) {
  const pane = byId("graph", HTMLElement);
  const cells = arrange(page.graph.nodes);
  const omitted = `Not drawn: ${counted(page.graph.omitted, "smaller group")}, and idle ones.`;
  const note = make("p", { className: "empty", hidden: page.graph.omitted === 0 }, omitted);
  const draw = () => pane.replaceChildren(drawing(cells, pane.clientWidth - 16, choose), note);
  if (cells.size === 0) {
    pane.append(make("p", { className: "empty" }, "All waits are idle or small."));
    return;
  }
  draw();
  keepDrawn(pane, draw);
}

/**
 * Puts each node to the right of those that point at it, except where that closes a cycle.
 * @param {GraphNode[]} nodes
 */
function arrange(nodes) {
  const cells = new Map(nodes.map((node) => [node.id, { node, column: 0, row: -1 }]));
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
 * @param {(nodes: number[], label: string) => void} choose
 */
function drawing(cells, room, choose) {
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
    area.append(tinted(node.reason, styled(box, nodeButton(node, choose))));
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

/** @param {GraphNode} node @param {(nodes: number[], label: string) => void} choose */
function nodeButton({ id, who, what, site, time, verdict }, choose) {
  const waited = `${duration(time)} for ${what}`;
  const properties = {
    className: `node ${verdict}`,
    title: `${who} waited ${waited} (${verdict})\n${site}`,
    onclick: () => choose([id], `${who}, ${what}`),
  };
  return make("button", properties, make("b", {}, who), make("span", {}, waited), make("small", {}, site));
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
