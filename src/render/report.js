"use strict";
// Names come from the profiled program, so they only ever go into textContent.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const ROW = 20;
// Frames that only start a thread or pass a call on.
const PLUMBING = /^(_start$|main$|__libc_start|_*(GI_+)?clone3?$|start_thread$|thread_start$|libc\.so[.\d]*\+0x|__rust_try$|<?std::(rt|panic|panicking|sys::backtrace|sys::(pal::unix::)?thread|thread::(lifecycle|Builder|builder))::.*(lang_start|catch_unwind|do_call|try|short_backtrace|thread_start|spawn_unchecked)|.*core::ops::function::(Fn|impls))/;
const isPlumbing = data.names.map((name) => PLUMBING.test(name));
const view = { type: data.shown, root: null, zoom: null, rows: [], sort: "self", limit: 25, matches: [] };

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function show(value, unit = data.types[view.type][1]) {
  const scales = {
    nanoseconds: [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]],
    bytes: [[2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]],
  }[unit];
  if (!Array.isArray(scales)) return value.toLocaleString("en");
  const [scale, suffix] = scales.find(([scale]) => Math.abs(value) >= scale) ?? [1, ""];
  return +(value / scale).toFixed(2) + suffix;
}

const share = (value) => (100 * value / (view.root.size || 1)).toFixed(1) + "%";
const nameOf = (node) => (node.name < 0 ? "all" : data.names[node.name]);

// Calls visit(names, value) for each distinct stack of the chosen thread, with the leaf's name first.
function eachStack(visit) {
  const thread = +$("thread").value, stride = 2 + data.types.length, sums = new Map();
  for (let at = 0; at < data.samples.length; at += stride) {
    if (thread >= 0 && data.samples[at + 1] !== thread) continue;
    sums.set(data.samples[at], (sums.get(data.samples[at]) ?? 0) + data.samples[at + 2 + view.type]);
  }
  for (const [leaf, value] of sums) {
    const names = [];
    for (let node = leaf; node; node = data.nodes[2 * node - 2]) names.push(data.nodes[2 * node - 1]);
    if (value) visit(names, value);
  }
}

// A difference of two profiles has negative values. A node's `size` adds up its values without their signs.
function build() {
  const node = (name, parent) => ({ name, parent, total: 0, size: 0, self: 0, children: new Map(), waiting: parent?.waiting || data.names[name] === "[waiting]" });
  const root = node(-1, null), rows = new Map(), all = $("plumbing").checked, invert = $("invert").checked;
  eachStack((names, value) => {
    for (const name of new Set(names)) {
      if (!rows.has(name)) rows.set(name, { name, self: 0, total: 0 });
      rows.get(name).total += value;
    }
    if (names.length) rows.get(names[0]).self += value;
    // A leaf is never hidden, so that self values stay true.
    const shown = names.filter((name, depth) => all || depth === 0 || !isPlumbing[name]);
    let at = root;
    root.total += value;
    root.size += Math.abs(value);
    for (const name of invert ? shown : shown.reverse()) {
      if (!at.children.has(name)) at.children.set(name, node(name, at));
      at = at.children.get(name);
      at.total += value;
      at.size += Math.abs(value);
    }
    at.self += value;
  });
  Object.assign(view, { root, zoom: root, rows: [...rows.values()] });
  search();
}

function colour(node) {
  const name = nameOf(node);
  let hash = 0;
  for (const letter of name) hash = (hash * 31 + letter.codePointAt(0)) % 9973;
  if (view.root.size !== view.root.total) return `hsl(${node.total < 0 ? 225 : 0} ${90 * Math.abs(node.total) / node.size}% 80%)`;
  if (node.waiting) return `hsl(${195 + hash % 25} 62% ${76 + hash % 8}%)`;
  if (node.name < 0 || (name.startsWith("[") && name !== "[running]")) return "hsl(220 8% 80%)";
  if (/^<?(std|core|alloc)::/.test(name) || !name.includes("::")) return `hsl(${40 + hash % 12} 62% ${76 + hash % 7}%)`;
  return `hsl(${10 + hash % 24} 92% ${70 + hash % 8}%)`;
}

function drawFlame() {
  const flame = $("flame"), boxes = document.createDocumentFragment(), pixels = flame.clientWidth || 1200;
  const box = (node, left, width, depth, className = "") => {
    const label = width * pixels > 28 ? nameOf(node) : "";
    // A narrow frame shows the end of its path, which says the most.
    const short = label.length * 7 > width * pixels ? label.split("::").slice(-2).join("::") : label;
    const div = element("div", short, view.matches[node.name] ? "match" : className);
    div.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${depth * ROW}px;background:${colour(node)}`;
    boxes.append(Object.assign(div, { node }));
  };
  const above = [];
  for (let node = view.zoom.parent; node; node = node.parent) above.unshift(node);
  above.forEach((node, depth) => box(node, 0, 1, depth, "above"));
  let deepest = 0;
  for (const todo = [[view.zoom, 0, above.length]]; todo.length;) {
    let [node, left, depth] = todo.pop();
    box(node, left, view.zoom.size ? node.size / view.zoom.size : 1, depth);
    deepest = Math.max(deepest, depth);
    for (const child of [...node.children.values()].sort((a, b) => b.size - a.size)) {
      const width = child.size / view.zoom.size;
      if (width * pixels >= 1) todo.push([child, left, depth + 1]);
      left += width;
    }
  }
  flame.style.height = (deepest + 1) * ROW + "px";
  flame.replaceChildren(boxes);
  $("reset").disabled = view.zoom === view.root;
}

function drawTable() {
  const searching = $("search").value.trim() !== "";
  const isShown = (row) => row.self !== 0 || !isPlumbing[row.name] || $("plumbing").checked;
  const rows = view.rows.filter((row) => (searching ? view.matches[row.name] : isShown(row)));
  rows.sort((a, b) => Math.abs(b[view.sort]) - Math.abs(a[view.sort]) || Math.abs(b.total) - Math.abs(a.total));
  $("top").replaceChildren(...rows.slice(0, view.limit).map((row) => {
    const line = element("tr");
    for (const value of [row.self, row.total]) {
      const cell = element("td", share(value), "share");
      cell.style.background = `linear-gradient(to left, var(--share) ${share(Math.abs(value))}, transparent 0)`;
      line.append(cell, element("td", show(value)));
    }
    line.append(Object.assign(element("td", nameOf(row), "name"), { title: data.files[row.name] }));
    line.onclick = () => { $("search").value = nameOf(row); search(); $("search").scrollIntoView({ block: "nearest" }); };
    return line;
  }));
  $("more").hidden = rows.length <= view.limit;
  for (const key of ["self", "total"]) $("by-" + key).className = view.sort === key ? "sorted" : "";
}

function search() {
  const wanted = $("search").value.trim().toLowerCase();
  view.matches = data.names.map((name) => wanted !== "" && name.toLowerCase().includes(wanted));
  let matched = 0;
  if (wanted) eachStack((names, value) => { if (names.some((name) => view.matches[name])) matched += value; });
  $("matched").textContent = wanted ? `${share(matched)} matched (${show(matched)})` : "";
  drawFlame();
  drawTable();
}

function zoom(node) {
  view.zoom = node;
  drawFlame();
}

function plot(title, key, format) {
  const points = data.timeline.filter((point) => point[key] !== null);
  if (!points.length) return;
  const end = points.at(-1).seconds, peak = Math.max(...points.map((point) => point[key]));
  const [svg, area] = ["svg", "polygon"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const steps = points.flatMap((point, at) => [points[at - 1]?.seconds ?? 0, point.seconds].map((x) => `${x},${100 - 95 * point[key] / (peak || 1)}`));
  area.setAttribute("points", `0,101 ${steps.join(" ")} ${end},101`);
  svg.setAttribute("viewBox", `0 0 ${end} 100`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(area);
  const chart = element("div"), axis = element("div", "", "hint");
  axis.append(element("span", `${Math.round(end)}s before`), element("span", "when asked"));
  chart.append(element("h2", `${title}, peak ${format(peak)}`), svg, axis);
  $("timeline").append(chart);
  $("timeline").hidden = false;
}

data.types.forEach(([name], index) => $("type").add(new Option(name, index, false, index === data.shown)));
$("thread").add(new Option("All threads", -1));
[...data.threads.entries()].sort((a, b) => a[1].localeCompare(b[1], "en", { numeric: true }))
  .forEach(([index, name]) => $("thread").add(new Option(name, index)));
$("type").hidden = data.types.length < 2;
$("thread").hidden = data.threads.length < 2;
$("type").onchange = () => { view.type = +$("type").value; build(); };
$("thread").onchange = $("invert").onchange = $("plumbing").onchange = build;
$("search").oninput = search;
$("reset").onclick = () => zoom(view.root);
$("more").onclick = () => { view.limit *= 4; drawTable(); };
for (const key of ["self", "total"]) $("by-" + key).onclick = () => { view.sort = key; drawTable(); };
$("flame").onclick = ({ target }) => target.node && zoom(target.node);
$("flame").onmouseleave = () => { $("tip").hidden = true; };
$("flame").onmousemove = ({ target: { node }, clientX, clientY }) => {
  const tip = $("tip");
  tip.hidden = !node;
  if (!node) return;
  tip.textContent = [nameOf(node), `${show(node.total)} (${share(node.total)}), self ${show(node.self)}`, data.files[node.name]].filter(Boolean).join("\n");
  tip.style.left = "0";
  tip.style.left = Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 24)) + "px";
  tip.style.top = (clientY + tip.offsetHeight + 24 > innerHeight ? clientY - tip.offsetHeight - 12 : clientY + 18) + "px";
};
onkeydown = (event) => {
  if (event.key === "Escape") zoom(view.root);
  if (event.key === "/" && event.target !== $("search")) { event.preventDefault(); $("search").focus(); }
};
onresize = drawFlame;
document.querySelector("main").hidden = false;
plot("CPU", "cores", (cores) => `${cores.toFixed(2)} cores`);
plot("Resident memory", "rss_bytes", (bytes) => show(bytes, "bytes"));
build();
