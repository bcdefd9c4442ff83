// The chosen function: its hottest lines, its callers and its callees.
const DETAIL_ROWS = 10;

// Each list adds up to the function's total, also in recursion: a stack counts for the caller of the
// function's outermost call, and for the line and the callee of its innermost.
function detailsOf(tree, chosen) {
  const { size, parent, name, frame, isOutermost } = tree, { self, total } = nodeSums(tree).value;
  const callers = new Map(), callees = new Map(), byFrame = new Map(), lines = new Map();
  const add = (sums, key, value) => value && sums.set(key, (sums.get(key) ?? 0) + value);
  const call = new Int32Array(size), callee = new Int32Array(size);
  for (let node = 1; node < size; node++) {
    const above = parent[node];
    if (name[node] === chosen) {
      call[node] = node;
      if (isOutermost[node]) add(callers, name[name[above] === BETWEEN ? parent[above] : above], total[node]);
    } else if (call[above]) {
      call[node] = call[above];
      callee[node] = callee[above] || (name[node] === BETWEEN ? 0 : node);
    }
    if (!call[node] || self[node] === 0) continue;
    add(callees, name[callee[node]], self[node]);
    add(byFrame, frame[call[node]], self[node]);
  }
  for (const [at, value] of byFrame) add(lines, frames.line[at] ? placeOf(at) : "", value);
  return { callers, callees, lines };
}

function drawDetailList(id, sums, drawRow) {
  const rows = [...sums].sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const others = rows.splice(DETAIL_ROWS), rest = others.reduce((sum, [, value]) => sum + value, 0);
  $(id).replaceChildren(...rows.map(drawRow), ...(others.length ? [plainRow(counted(others.length, "other"), rest)] : []));
}

const plainRow = (text, value) => element("tr", {}, ...shareCells(value), element("td", { className: "name" }, text));

let chosenBefore = -1;

function drawDetails() {
  const { chosen } = view, hadFocus = $("details").contains(document.activeElement);
  if (hadFocus && chosen < 0) (buttonOfRow(chosenBefore) ?? $("by-self")).focus({ preventScroll: true });
  chosenBefore = chosen;
  $("details").hidden = chosen < 0;
  $("details").parentNode.hidden = chosen < 0 && $("labels").hidden;
  if (chosen < 0) return;
  const tree = isOwn[chosen] ? shownTree() : fullTree;
  const names = nameSums(tree), { callers, callees, lines } = detailsOf(tree, chosen);
  $("chosen-name").textContent = nameOf(chosen);
  $("chosen-figures").textContent = ["total", "self"].map((key) => `${key} ${share(names[key][chosen])} (${amount(names[key][chosen])})`).join(", ");
  const functionRow = (none) => ([name, value]) => {
    if (name < 0 || name >= OUTSIDE) return plainRow(name < 0 ? none : nameOf(name), value);
    const target = isFold(name) ? name - BELOW : name;
    return pressableRow(shareCells(value), functionButton(name), () => choose(target));
  };
  drawDetailList("callers", callers, functionRow(tree === fullTree ? "(none)" : "(none in own code)"));
  drawDetailList("callees", callees, functionRow("(itself)"));
  drawDetailList("lines", lines, ([place, value]) => plainRow(place || "(no line: debug = \"line-tables-only\" gives them)", value));
  if (hadFocus && !$("details").contains(document.activeElement)) $("details").focus({ preventScroll: true });
}

$("close").onclick = () => change({ chosen: -1 });
