// What a click on a finding or on a box of the graph narrows the page to.
import { entries, page, threads } from "./data.js";
/** @import { Entry, Part } from "./data.js" */

/** @typedef {{key: string, label: string, parts: Part[]}} Choice the key stands in the address */
/** @typedef {(choice: Choice) => void} Choose */

/** For each finding, a choice for each paragraph and one for all of them. */
export const findingChoices = page.findings.map((paragraphs, index) => {
  const rank = index + 1;
  const links = paragraphs.map(({ headline, parts }, link) =>
    link === 0
      ? { key: `finding-${rank}`, label: `finding ${rank}`, parts }
      : { key: `finding-${rank}.${link}`, label: headline, parts },
  );
  const parts = links.flatMap((link) => link.parts);
  return { links, chain: { key: `chain-${rank}`, label: `finding ${rank} and its causes`, parts } };
});

/** @type {Choice[]} for each node of the drawn graph */
export const boxChoices = page.graph.nodes.map(({ part, what }) => ({
  key: `box-${part.node}`,
  label: `${part.who}, ${what}`,
  parts: [part],
}));

/** @param {string} key */
export function choiceOf(key) {
  const all = [...findingChoices.flatMap(({ links, chain }) => [...links, chain]), ...boxChoices];
  return all.find((choice) => choice.key === key) ?? null;
}

/** @type {Map<number, Entry[]>} */
const byNode = new Map();
for (const entry of entries) {
  if (!byNode.get(entry.node)?.push(entry)) byNode.set(entry.node, [entry]);
}

/**
 * The waits of a choice. A chain of causes can lead through some that the page does not hold.
 * @param {Choice} choice
 */
export function entriesOf({ parts }) {
  const own = parts.flatMap(({ node, tids }) => {
    const named = new Set(tids);
    return (byNode.get(node) ?? []).filter((entry) => named.has(threads[entry.thread].tid));
  });
  return [...new Set(own)];
}

/**
 * Makes a button choose, or say why it cannot.
 * @param {HTMLButtonElement} button
 * @param {Choice} choice
 * @param {Choose} choose
 */
export function choosing(button, choice, choose) {
  button.value = choice.key;
  button.disabled = entriesOf(choice).length === 0;
  button.title = button.disabled ? "The filters leave these waits out" : "Show only these waits below";
  button.addEventListener("click", () => choose(choice));
  return button;
}

/**
 * Marks the button of a choice among those in a pane.
 * @param {HTMLElement} pane
 * @param {Choice?} choice
 */
export function markChoice(pane, choice) {
  for (const button of pane.querySelectorAll("button")) {
    button.ariaPressed = `${button.value === choice?.key}`;
  }
}
