"use strict";
// Zoom, search, and the switch to all frames. They are kept in the address, so that a view can be shared.
const MARGIN = 10, WIDTH = 1180, LETTER = 7.25, ROW = 16;
const $ = (id) => document.getElementById(id);
const boxesOf = (graph) => [...graph.children].map((group) => {
  const [title, rect, label] = group.children, tip = title.textContent;
  const name = tip.slice(0, tip.lastIndexOf(" (")), short = label.dataset.short ?? name;
  return group.box = { group, rect, label, tip, name, short, x: +group.dataset.x, w: +group.dataset.w, y: +rect.getAttribute("y") };
});
// The graph with own frames only, if there is one, and then that with all.
const graphs = [...document.querySelectorAll(".graph")].map((group) => ({ group, boxes: boxesOf(group) }));
const asked = new URLSearchParams(location.search);
let wanted = asked.get("s") ?? "";
let graph = asked.has("all") || findsFolded(wanted) ? graphs.at(-1) : graphs[0];
let zoomed = graph.boxes.find((box) => `${box.x} ${box.y}` === `${asked.get("x")} ${asked.get("y")}`) ?? graph.boxes[0];

// As `label` in mod.rs.
function fit(name, short, pixels) {
  const room = Math.floor((pixels - 3) / LETTER), last = short.replace(/^[^:(\[]*::(?!\{)/, "");
  const least = last.replace(/::\{.*/, "::{…}");
  return [name, short, last, least].find((text) => text.length <= room) ?? (room < 3 ? "" : least.slice(0, room - 1) + "…");
}

// As in the report: plain text, in any letter case.
function matcher(term) {
  const text = term.trim().toLowerCase();
  return (name) => text !== "" && name.toLowerCase().includes(text);
}

function findsFolded(term) {
  const matches = matcher(term), shown = new Set(graphs[0].boxes.map(({ name }) => name));
  return term !== "" && graphs.at(-1).boxes.some(({ name }) => !shown.has(name) && matches(name));
}

function drawBoxes() {
  const matches = matcher(wanted), found = [];
  for (const box of graph.boxes) {
    const isShown = box.x < zoomed.x + zoomed.w && box.x + box.w > zoomed.x, isCaller = box.y > zoomed.y;
    const isMatch = isShown && wanted !== "" && box !== graph.boxes[0] && matches(box.name);
    box.group.setAttribute("class", !isShown ? "hidden" : `${isCaller ? "caller" : ""} ${isMatch ? "match" : ""}`);
    if (!isShown) continue;
    const { x, w } = isCaller ? zoomed : box;
    const left = MARGIN + WIDTH * (x - zoomed.x) / zoomed.w, pixels = WIDTH * w / zoomed.w;
    box.rect.setAttribute("x", left);
    box.rect.setAttribute("width", pixels);
    box.label.setAttribute("x", left + 3);
    box.label.textContent = fit(box.name, box.short, pixels);
    box.group.tabIndex = box.label.textContent ? 0 : -1;
    if (isMatch) found.push([x, x + w]);
  }
  return found;
}

function draw() {
  // A match above another match counts once.
  let matched = 0, reached = 0;
  for (const [start, end] of drawBoxes().sort((a, b) => a[0] - b[0])) {
    matched += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
  }
  $("matched").textContent = wanted && `Matched: ${(100 * matched / zoomed.w).toFixed(1)}%`;
  $("search").textContent = wanted ? "Reset Search" : "Search";
  $("unzoom").textContent = zoomed === graph.boxes[0] ? "" : "Reset Zoom";
  $("switch").textContent = graphs.length < 2 ? "" : graph === graphs[0] ? "Show All Frames" : "Fold Other Frames";
  for (const button of document.querySelectorAll(".button")) button.tabIndex = button.textContent ? 0 : -1;
  for (const other of graphs) other.group.classList.toggle("hidden", other !== graph);
  const height = graph.boxes[0].y + 3 * ROW;
  document.documentElement.setAttribute("height", height);
  document.documentElement.setAttribute("viewBox", `0 0 1200 ${height}`);
  for (const id of ["details", "matched"]) $(id).setAttribute("y", height - ROW + 4);
}

function change(box, term, shown = graph) {
  [zoomed, wanted, graph] = [shown === graph ? box : shown.boxes[0], term, shown];
  draw();
  const all = graph === graphs[0] ? {} : { all: 1 };
  history.replaceState(null, "", "?" + new URLSearchParams({ x: zoomed.x, y: zoomed.y, s: term, ...all }));
}

function search() {
  const term = prompt("Search for text in the names of functions") ?? wanted;
  change(zoomed, term, findsFolded(term) ? graphs.at(-1) : graph);
}

function showDetails({ target }) {
  const tip = target.closest("g")?.box?.tip ?? "";
  $("details").textContent = fit(tip, tip, WIDTH - 120);
}

if (graph.boxes.length) {
  for (const { group } of graphs) {
    group.onclick = ({ target }) => change(target.closest("g").box, wanted);
    group.onmouseout = () => { $("details").textContent = ""; };
    group.onmouseover = showDetails;
  }
  addEventListener("focusin", showDetails);
  $("unzoom").onclick = () => change(graph.boxes[0], wanted);
  $("switch").onclick = () => change(zoomed, graph === graphs[0] || !findsFolded(wanted) ? wanted : "", graphs.find((other) => other !== graph));
  $("search").onclick = () => (wanted ? change(zoomed, "") : search());
  onkeydown = (event) => {
    if (event.key === "Escape") change(graph.boxes[0], wanted);
    if (event.key === "Enter") event.target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    if (event.key === "F3" || (event.key === "f" && (event.ctrlKey || event.metaKey))) { event.preventDefault(); search(); }
  };
  draw();
}
