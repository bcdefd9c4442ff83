// The flame graph: drawing its boxes, and the pointer and keys on them.
const ROW = 20;
const LETTER = 7;
let places = [];

// A class and a style. Each name has its own shade, so that neighbours can be told apart.
function paint(box) {
  const signs = (change, whole) => `background:hsl(${change < 0 ? 220 : 2} ${Math.round(90 * Math.abs(change) / whole)}% 79%)`;
  if (isComparing()) return ["", signs(box.total - box.rest, Math.max(box.total, box.rest) || 1)];
  if (isSigned[view.type]) return ["", signs(box.total, box.size || 1)];
  if (box.name < 0 || isFold(box.name)) return [box.name < 0 ? "marker" : "fold", ""];
  if (homeOf(box.name).kind === "marker") return ["marker", ""];
  const shade = box.name * 7 % 12;
  return isOwn[box.name] ? ["own", `background:hsl(${14 + 1.6 * shade} 95% 72%)`] : ["other", `background:hsl(${196 + 2 * shade} 42% 81%)`];
}

function titleOf(box) {
  return box.name === BETWEEN ? box.title ??= describeRuns(shownTree(), box.nodes) : nameOf(box.name);
}

// The whole name, or else its last two parts, or else the last. What is still too long is cut at its end.
function labelOf(box, pixels) {
  if (pixels < 4 * LETTER) return "";
  const fits = (text) => text.length * LETTER + 6 <= pixels, short = nameOf(box.name, data.shortNames);
  if (box.name === BETWEEN || fits(titleOf(box))) return titleOf(box);
  const last = short.replace(/^[^:(\[]*::(?!\{)/, "");
  return [short, last].find(fits) ?? last.replace(/::\{.*/, "::{…}");
}

function drawBox(place, pixels, found) {
  const { box, left, width } = place, [kind, colour] = paint(box);
  // With leaves first, a box of the first row also stands for the folded frames that its function calls.
  const nodes = view.invert && box.depth === 1 ? [box.nodes, box.leaves] : [box.nodes];
  const isMatch = found?.isMatch[box.name], hidesMatch = found?.hides && nodes.some((list) => list.some((node) => found.hides[node]));
  const classes = [kind, isMatch ? "match" : hidesMatch && "holds-match", place.isAbove && "above", place.isCut && "cut", box.name >= 0 && box.name === view.chosen && "chosen"];
  const div = element("div", { className: classes.filter(Boolean).join(" "), tabIndex: -1, role: "button", place }, labelOf(box, width * pixels));
  div.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * ROW}px;${colour}`;
  return place.div = div;
}

function drawFlame(pixels) {
  const flame = $("flame"), found = matches(), zoomed = zoomedBox();
  // The button is disabled once the zoom has ended, and so would lose the focus.
  const hadFocus = flame.contains(document.activeElement) || (document.activeElement === $("reset") && !view.zoom.length);
  places = layOut(pixels);
  flame.replaceChildren(...places.map((place) => drawBox(place, pixels, found)));
  flame.style.height = `${(Math.max(...places.map(({ box }) => box.depth)) + 1) * ROW}px`;
  const { div } = places.find(({ box }) => box === zoomed);
  div.tabIndex = 0;
  if (hadFocus) div.focus({ preventScroll: true });
  $("tip").hidden = true;
  $("reset").disabled = !view.zoom.length;
  const colours = isComparing() ? "compared" : isSigned[view.type] ? "signed" : isOwn.includes(true) ? "own" : "";
  for (const legend of $("legend").children) legend.hidden = legend.dataset.for !== colours;
  $("direction").textContent = view.invert ? "callers hang below the functions that they call" : "callees hang below their callers";
}

function describe(box) {
  const self = box.name >= 0 && !isFold(box.name) ? selfOf(box) : undefined, tree = shownTree();
  const lines = [titleOf(box), `${amount(box.total)} (${share(box.total)})${self === undefined ? "" : `, self ${amount(self)}`}`];
  if (isComparing()) lines.push(`${signedAmount(box.total - box.rest)} against ${amount(box.rest)} in as much of the rest`);
  if (box.name >= BELOW) lines.push(describeRuns(tree, box.nodes));
  if (box.name >= 0 && !isFold(box.name)) {
    const known = [...new Set(box.nodes.slice(0, 200).map((node) => placeOf(tree.frame[node], data.files)))];
    lines.push(...known.slice(0, 3), known.length > 3 && "and other lines");
  }
  return lines.filter(Boolean).join("\n");
}

function showTip(text, x, y) {
  const tip = Object.assign($("tip"), { hidden: false, textContent: text });
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${y + tip.offsetHeight + 24 > innerHeight ? y - tip.offsetHeight - 12 : y + 18}px`;
}
const hideTip = () => { $("tip").hidden = true; };

function zoomTo(box) {
  change({ zoom: pathOf(box), chosen: box.name < 0 || isFold(box.name) ? -1 : box.name });
}

function neighbour({ box, left }, key) {
  const row = places.filter((other) => other.box.depth === box.depth).sort((a, b) => a.left - b.left);
  if (key === "ArrowLeft") return row.findLast((other) => other.left < left);
  if (key === "ArrowRight") return row.find((other) => other.left > left);
  return places.find((other) => (key === "ArrowUp" ? other.box === box.parent : other.box.parent === box));
}

$("flame").onclick = ({ target }) => target.place && zoomTo(target.place.box);
$("flame").onmousemove = ({ target, clientX, clientY }) => (target.place ? showTip(describe(target.place.box), clientX, clientY) : hideTip());
$("flame").onmouseleave = hideTip;
$("flame").addEventListener("focusout", hideTip);
$("flame").addEventListener("focusin", ({ target }) => {
  const { left, top } = target.getBoundingClientRect();
  target.ariaLabel = describe(target.place.box);
  if (target.matches(":focus-visible")) showTip(target.ariaLabel, left, top + 6);
});
$("flame").onkeydown = (event) => {
  if (event.altKey || event.metaKey || event.ctrlKey) return;
  if (event.key === "Enter" || event.key === " ") zoomTo(event.target.place.box);
  else if (event.key.startsWith("Arrow")) neighbour(event.target.place, event.key)?.div.focus();
  else return;
  event.preventDefault();
};
