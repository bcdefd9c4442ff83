"use strict";
// Zoom and search. Both are kept in the address, so that a view can be shared.
const MARGIN = 10, WIDTH = 1180, LETTER = 7.25;
const $ = (id) => document.getElementById(id);
const boxes = [...$("frames").children].map((group) => {
  const [title, rect, label] = group.children, tip = title.textContent;
  const name = tip.slice(0, tip.lastIndexOf(" ("));
  return group.box = { group, rect, label, tip, name, x: +group.dataset.x, w: +group.dataset.w, y: +rect.getAttribute("y") };
});
const asked = new URLSearchParams(location.search);
let zoomed = boxes.find((box) => `${box.x} ${box.y}` === `${asked.get("x")} ${asked.get("y")}`) ?? boxes[0];
let wanted = asked.get("s") ?? "";

function fit(text, pixels) {
  const room = Math.floor((pixels - 3) / LETTER);
  return text.length <= room ? text : room < 3 ? "" : ".." + text.slice(2 - room);
}

// A term that is no regular expression is searched for as it is.
function matcher() {
  try {
    const pattern = new RegExp(wanted);
    return (name) => pattern.test(name);
  } catch {
    return (name) => name.includes(wanted);
  }
}

function draw() {
  const matches = matcher(), found = [];
  for (const box of boxes) {
    const isShown = box.x < zoomed.x + zoomed.w && box.x + box.w > zoomed.x, isCaller = box.y > zoomed.y;
    const isMatch = isShown && wanted !== "" && box !== boxes[0] && matches(box.name);
    box.group.setAttribute("class", !isShown ? "hidden" : `${isCaller ? "caller" : ""} ${isMatch ? "match" : ""}`);
    if (!isShown) continue;
    const { x, w } = isCaller ? zoomed : box;
    const left = MARGIN + WIDTH * (x - zoomed.x) / zoomed.w, pixels = WIDTH * w / zoomed.w;
    box.rect.setAttribute("x", left);
    box.rect.setAttribute("width", pixels);
    box.label.setAttribute("x", left + 3);
    box.label.textContent = fit(box.name, pixels);
    if (isMatch) found.push([x, x + w]);
  }
  // A match above another match counts once.
  let matched = 0, reached = 0;
  for (const [start, end] of found.sort((a, b) => a[0] - b[0])) {
    matched += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
  }
  $("matched").textContent = wanted && `Matched: ${(100 * matched / zoomed.w).toFixed(1)}%`;
  $("search").textContent = wanted ? "Reset Search" : "Search";
  $("unzoom").textContent = zoomed === boxes[0] ? "" : "Reset Zoom";
}

function change(box, term) {
  [zoomed, wanted] = [box, term];
  draw();
  history.replaceState(null, "", "?" + new URLSearchParams({ x: box.x, y: box.y, s: term }));
}

if (boxes.length) {
  const search = () => change(zoomed, prompt("Search for functions (a regular expression)") ?? wanted);
  $("frames").onclick = ({ target }) => change(target.parentNode.box, wanted);
  $("frames").onmouseover = ({ target }) => { $("details").textContent = fit(target.parentNode.box.tip, WIDTH - 120); };
  $("frames").onmouseout = () => { $("details").textContent = ""; };
  $("unzoom").onclick = () => change(boxes[0], wanted);
  $("search").onclick = () => (wanted ? change(zoomed, "") : search());
  onkeydown = (event) => {
    if (event.key === "Escape") change(boxes[0], wanted);
    if (event.key === "F3" || (event.key === "f" && (event.ctrlKey || event.metaKey))) { event.preventDefault(); search(); }
  };
  draw();
}
