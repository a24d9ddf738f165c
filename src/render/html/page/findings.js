// The findings, in the words of the text report.
import { choosing, entriesOf, findingChoices, markChoice } from "./choices.js";
import { page } from "./data.js";
import { byId, counted, factList, make, stackList, tinted } from "./dom.js";
/** @import { Choice, Choose } from "./choices.js" */
/** @import { Entry, Paragraph } from "./data.js" */

export class Findings {
  #pane = byId("findings", HTMLElement);
  #hidden = make("p", { className: "empty", hidden: true });
  #all;

  /** @param {Choose} choose */
  constructor(choose) {
    const lead = make("p", { className: `lead ${page.lead.status}` }, page.lead.sentences.join(" "));
    this.#all = page.findings.map((paragraphs, index) => ({
      article: articleOf(paragraphs, index, choose),
      waits: entriesOf(findingChoices[index].chain),
    }));
    const untold = `… and ${counted(page.untoldFindings, "smaller finding")}.`;
    const rest = make("p", { className: "empty", hidden: page.untoldFindings === 0 }, untold);
    this.#pane.append(lead, ...this.#all.map(({ article }) => article), this.#hidden, rest);
  }

  /**
   * Marks the choice, and hides the findings in which the wanted threads have no part.
   * @param {Choice?} choice
   * @param {(entry: Entry) => boolean} isWanted
   */
  follow(choice, isWanted) {
    markChoice(this.#pane, choice);
    for (const { article, waits } of this.#all) article.hidden = waits.length > 0 && !waits.some(isWanted);
    const hidden = this.#all.filter(({ article }) => article.hidden).length;
    this.#hidden.hidden = hidden === 0;
    this.#hidden.textContent = hidden ? `The filters below hide ${counted(hidden, "finding")}.` : "";
  }
}

/** @param {Paragraph[]} paragraphs @param {number} index @param {Choose} choose */
function articleOf(paragraphs, index, choose) {
  const choices = findingChoices[index];
  const links = paragraphs.map(({ headline, facts, stack, reason }, at) => {
    const button = make("button", { className: "headline" }, at === 0 ? `${index + 1}. ${headline}` : headline);
    const link = make("div", { className: "link" }, choosing(button, choices.links[at], choose), factList(facts));
    if (stack !== null) {
      const open = facts.length === 0;
      link.append(make("details", { open }, make("summary", {}, "stack"), stackList(stack)));
    }
    return tinted(reason, link);
  });
  const chain = make("button", { className: "chain", hidden: links.length === 1 }, "Show the whole chain");
  return make("article", { className: "finding" }, ...links, choosing(chain, choices.chain, choose));
}
