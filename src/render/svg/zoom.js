// Zoom and search for the SVG flame graph, which is whole without them.
(() => {
  const MARGIN = 10;
  const SPAN = 1180;
  const CHARACTER = 7.3;
  const SLACK = 1e-7;

  const search = /** @type {Element} */ (document.getElementById("search"));
  const frames = [...document.querySelectorAll("#frames > g")].map((group) => {
    const [left, width, depth] = (group.getAttribute("data-at") ?? "").split(" ").map(Number);
    const [, rect, text] = group.children;
    return { group, rect, text, left, width, depth, name: group.getAttribute("data-name") ?? "" };
  });

  /** @param {(typeof frames)[number]} focus */
  function zoom(focus) {
    for (const frame of frames) {
      const left = Math.max(frame.left, focus.left);
      const right = Math.min(frame.left + frame.width, focus.left + focus.width);
      frame.group.setAttribute("display", right - left > SLACK ? "inline" : "none");
      frame.group.setAttribute("opacity", frame.depth < focus.depth ? "0.5" : "1");
      const x = MARGIN + ((left - focus.left) / focus.width) * SPAN;
      const pixels = Math.max(0, ((right - left) / focus.width) * SPAN);
      const room = Math.floor((pixels - 6) / CHARACTER);
      const cut = frame.name.length > room ? `${frame.name.slice(0, room - 1)}…` : frame.name;
      frame.rect.setAttribute("x", `${x}`);
      frame.rect.setAttribute("width", `${pixels}`);
      frame.text.setAttribute("x", `${x + 3}`);
      frame.text.textContent = room < 3 ? "" : cut;
    }
  }

  /** @param {string} text */
  function find(text) {
    let [covered, reach] = [0, 0];
    for (const frame of [...frames].sort((a, b) => a.left - b.left)) {
      const matches = text !== "" && frame.name.toLowerCase().includes(text.toLowerCase());
      frame.group.classList.toggle("match", matches);
      if (matches) {
        covered += Math.max(0, frame.left + frame.width - Math.max(reach, frame.left));
        reach = Math.max(reach, frame.left + frame.width);
      }
    }
    const help = "click: zoom   Esc: reset   /: search";
    search.textContent = text ? `${text}: ${(covered * 100).toFixed(1)}%` : help;
  }

  const ask = () => find(prompt("Highlight frames that contain") ?? "");
  search.addEventListener("click", ask);
  for (const frame of frames) frame.group.addEventListener("click", () => zoom(frame));
  addEventListener("keydown", ({ key }) => {
    if (key === "/") ask();
    if (key !== "Escape") return;
    zoom(frames[0]);
    find("");
  });
  find("");
})();
