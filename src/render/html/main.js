// The controls, and drawing all that follows from the view.
// Reading a width makes the browser lay the page out, so that is done only when it may have changed.
const widths = {};

function draw() {
  $("type").selectedIndex = view.type;
  if ($("search").value !== view.search) $("search").value = view.search;
  for (const name of SWITCHES) $(name).checked = view[name];
  const isNarrowed = view.range || view.thread || view.labels.size;
  $("selected").textContent = isNarrowed ? `${amount(selection().whole)} selected` : "";
  if (data.timeline) {
    drawTimeline();
    drawRange(view.range);
    drawChosenThread();
  }
  drawLead();
  drawMatched();
  drawFlame(widths.flame);
  drawTable();
  drawDetails();
  drawLabels();
}

function measure() {
  Object.assign(widths, { flame: $("flame").clientWidth || 1200, timeline: $("track").clientWidth || 1000 });
}

$("type").append(...data.types.map(([name]) => new Option(name)));
$("type").hidden = data.types.length < 2;
$("all").parentNode.hidden = !canFold;
$("timeline").hidden = !data.timeline;
$("type").onchange = () => change({ type: $("type").selectedIndex });
$("search").oninput = () => change({ search: $("search").value });
// A zoom is a path of boxes, and these two make other boxes.
for (const name of ["all", "invert"]) $(name).onchange = () => change({ [name]: $(name).checked, zoom: [] });
$("reset").onclick = () => change({ zoom: [], chosen: -1 });
onkeydown = (event) => {
  if (event.target === $("search")) {
    if (event.key === "Escape") change({ search: "" });
  } else if (event.key === "Escape") {
    change({ zoom: [], chosen: -1 });
  } else if (event.key === "/") {
    event.preventDefault();
    $("search").focus();
  }
};
onresize = () => {
  measure();
  draw();
};
onhashchange = restoreView;
// A browser may fill the controls in as they were, after Back or a reload.
onpageshow = restoreView;

document.querySelector("main").hidden = false;
measure();
restoreView();
$("loading").remove();
// A search for a folded function needs these, and they are slowest the first time.
setTimeout(() => nameSums(fullTree), 300);
