// The findings, in the words of the text report.
import { page } from "./data.js";
import { byId, counted, factList, make, stackList, tinted } from "./dom.js";

/** @param {(nodes: number[], label: string) => void} choose */
export function showFindings(choose) {
  const pane = byId("findings", HTMLElement);
  pane.append(make("p", { className: `lead ${page.lead.status}` }, page.lead.sentences.join(" ")));
  page.findings.forEach((paragraphs, rank) => {
    const links = paragraphs.map(({ headline, facts, stack, node, reason }, index) => {
      const nodes = index === 0 ? paragraphs.map((each) => each.node) : [node];
      const onclick = () => choose(nodes, index === 0 ? `finding ${rank + 1}` : headline);
      const title = "Show only these waits below";
      const text = index === 0 ? `${rank + 1}. ${headline}` : headline;
      const button = make("button", { className: "headline", title, onclick }, text);
      const link = make("div", { className: "link" }, button, factList(facts));
      if (stack !== null) {
        const open = facts.length === 0;
        link.append(make("details", { open }, make("summary", {}, "stack"), stackList(stack)));
      }
      return tinted(reason, link);
    });
    pane.append(make("article", { className: "finding" }, ...links));
  });
  const note = (/** @type {string} */ text) => pane.append(make("p", { className: "empty" }, text));
  if (page.untoldFindings > 0) note(`… and ${counted(page.untoldFindings, "smaller finding")}.`);
}
