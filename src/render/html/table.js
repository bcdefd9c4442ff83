// The table of functions, and the line above the graph that names the first of them.
let rowLimit = 25;

// A share with a bar behind it, and the amount.
function shareCells(value, whole, className = "") {
  const cell = element("td", { className: `share ${className}` }, share(value, whole));
  cell.style.setProperty("--part", share(Math.abs(value), whole));
  return [cell, element("td", { className: "amount" }, amount(value))];
}

const changeCell = (by) => element("td", { className: `change ${by > 0 ? "grew" : "shrank"}` }, signedAmount(by));

// A row whose last cell is a button. A click anywhere on it presses that.
function pressableRow(cells, button, onclick, ...after) {
  const name = element("td", { className: "name" }, element("button", { className: "plain", ...button }), ...after);
  return element("tr", { onclick, className: button.ariaPressed === "true" ? "pressable chosen" : "pressable" }, ...cells, name);
}

const framesOfName = data.names.map(() => []);
frames.name.forEach((name, frame) => framesOfName[name].push(frame));

// The line with the most self, or else the one that the most goes through.
function hottestPlace(name, { selfAt, totalAt }) {
  const hottest = (sums) => {
    const lines = new Map();
    for (const frame of framesOfName[name]) if (sums?.[frame]) lines.set(placeOf(frame), (lines.get(placeOf(frame)) ?? 0) + sums[frame]);
    return [...lines].sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]))[0]?.[0];
  };
  return hottest(selfAt) ?? hottest(totalAt) ?? "";
}

function rowsOf(names, isWanted) {
  const rows = [];
  for (let name = 0; name < FUNCTIONS; name++) {
    const self = names.self[name], total = names.total?.[name] ?? 0, rest = names.rest?.[name] ?? 0;
    if ((self || total || rest) && isWanted(name)) rows.push({ name, self, total, change: self - rest, names });
  }
  return rows;
}

const sortKey = () => (view.sort === "change" && !isComparing() ? "self" : view.sort);
const sorted = (rows, key) => rows.sort((a, b) => Math.abs(b[key]) - Math.abs(a[key]) || Math.abs(b.total) - Math.abs(a.total));

const choose = (name) => change({ chosen: name === view.chosen ? -1 : name });
const buttonOfRow = (name) => [...$("top").querySelectorAll("button")].find(({ key }) => key === name);

// The details take room from the table, so its rows may wrap anew. The row stays under the pointer all the same.
function chooseRow(name) {
  const topOfRow = () => buttonOfRow(name).getBoundingClientRect().top, before = topOfRow();
  choose(name);
  scrollBy(0, topOfRow() - before);
}

function chooseFromLead(name) {
  choose(name);
  if (view.chosen >= 0) $("details").scrollIntoView({ block: "nearest" });
}

function functionButton(name) {
  return { textContent: nameOf(name), key: name, className: isOwn[name] ? "plain own" : "plain", ariaPressed: String(name === view.chosen) };
}

function drawTable() {
  const tree = shownTree(), found = matches();
  let rows = rowsOf(nameSums(tree), (name) => (!found || found.isMatch[name]) && (tree === fullTree || isOwn[name]));
  if (found?.hides) rows = rows.concat(rowsOf(nameSums(fullTree), (name) => found.isMatch[name] && !isOwn[name]));
  const drawRow = (row) => pressableRow(
    [...shareCells(row.self), ...(isComparing() ? [changeCell(row.change)] : []), ...shareCells(row.total)],
    functionButton(row.name), () => chooseRow(row.name), " ", element("span", { className: "place" }, hottestPlace(row.name, row.names)));
  keepingFocus($("top"), () => $("top").replaceChildren(...sorted(rows, sortKey()).slice(0, rowLimit).map(drawRow)));
  $("more").hidden = rows.length <= rowLimit;
  $("nothing").hidden = rows.length > 0;
  $("by-change").parentNode.hidden = !isComparing();
  for (const key of ["self", "total", "change"]) $(`by-${key}`).parentNode.ariaSort = sortKey() === key ? "descending" : null;
  $("outside").textContent = tree === fullTree ? "" : describeOutside(selfSums(tree).self);
}

// The table of own code leaves out the stacks that have none.
function describeOutside(self) {
  const isOutside = (name) => self[name] !== 0 && (name >= OUTSIDE || (name < FUNCTIONS && !isOwn[name]));
  const parts = [...self.keys()].filter(isOutside).sort((a, b) => Math.abs(self[b]) - Math.abs(self[a]));
  const named = parts.slice(0, 4).map((name) => `${name < OUTSIDE ? nameOf(name) : data.homes[name - OUTSIDE].name} ${share(self[name])}`);
  const outside = `${share(parts.reduce((sum, name) => sum + self[name], 0))} is outside own code: ${named.join(", ")}${parts.length > 4 ? " and others" : ""}.`;
  return `Self includes the folded frames that a function calls. ${parts.length ? outside : ""}`;
}

function drawLead() {
  const key = isComparing() ? "change" : "self";
  const [first] = sorted(rowsOf(selfSums(canFold ? foldedTree() : fullTree), (name) => isOwn[name]), key);
  $("lead").hidden = !first?.[key];
  if ($("lead").hidden) return;
  const place = hottestPlace(first.name, first.names), button = element("button", { ...functionButton(first.name), onclick: () => chooseFromLead(first.name) });
  const figures = isComparing() ? `${signedAmount(first.change)} against the rest` : `${share(first.self)} (${amount(first.self)})`;
  keepingFocus($("lead"), () => $("lead").replaceChildren(`${isComparing() ? "Largest change" : "Most"} in own code: `, button, `${place && ` at ${place}`}, ${figures}`));
}

$("more").onclick = () => { rowLimit *= 4; drawTable(); };
for (const sort of ["self", "total", "change"]) $(`by-${sort}`).onclick = () => change({ sort });
