// A filter for each label, and the breakdown by one of them.
const BREAKDOWN_ROWS = 12;
const labelText = (value) => value || "(none)";
const byNumbers = new Intl.Collator("en", { numeric: true }).compare;

// Without a `value`, the filter on that key ends.
function filterBy(key, value) {
  const labels = new Map(view.labels);
  if (value === undefined) labels.delete(key);
  else labels.set(key, value);
  change({ labels });
}

const filters = labelKeys.filter((key) => labelValues.get(key).size > 1).map((key) => {
  const values = [undefined, ...[...labelValues.get(key)].sort(byNumbers)];
  const select = element("select", { ariaLabel: key, name: key, onchange: () => filterBy(key, values[select.selectedIndex]) });
  for (const value of values) select.add(new Option(value === undefined ? `Any ${key}` : `${key}: ${labelText(value)}`));
  return { key, values, select };
});

// Every value of the key stays listed while one is picked, so that another can be.
function drawLabels() {
  for (const { key, values, select } of filters) select.selectedIndex = values.indexOf(view.labels.get(key));
  if (!filters.length) return;
  const { by } = view, passes = passingSets(by), { inRange, rest } = weightsInTime(), sums = new Map();
  $("by").selectedIndex = labelKeys.indexOf(by);
  const sumOfSet = labelSets.map((set) => {
    const value = set.get(by) ?? "";
    return sums.get(value) ?? sums.set(value, { value, total: 0, rest: 0 }).get(value);
  });
  samples.labels.forEach((set, sample) => {
    if (!passes[set]) return;
    sumOfSet[set].total += inRange[sample];
    sumOfSet[set].rest += rest[sample];
  });
  const rows = sorted([...sums.values()].filter((row) => row.total || (isComparing() && row.rest)), "total");
  const whole = rows.reduce((sum, row) => sum + Math.abs(row.total), 0), others = rows.splice(BREAKDOWN_ROWS);
  const cells = (row) => [...shareCells(row.total, whole), ...(isComparing() ? [changeCell(row.total - row.rest)] : [])];
  const drawn = rows.map((row) => {
    const isPicked = view.labels.get(by) === row.value;
    return pressableRow(cells(row), { textContent: labelText(row.value), key: row.value, ariaPressed: String(isPicked) }, () => filterBy(by, isPicked ? undefined : row.value));
  });
  const together = others.reduce((sum, row) => ({ total: sum.total + row.total, rest: sum.rest + row.rest }), { total: 0, rest: 0 });
  if (others.length) drawn.push(element("tr", {}, ...cells(together), element("td", { className: "name" }, counted(others.length, "other"))));
  keepingFocus($("breakdown"), () => $("breakdown").replaceChildren(...drawn));
}

$("filters").append(...filters.map(({ select }) => select));
$("labels").hidden = !filters.length;
$("by").append(...labelKeys.map((key) => new Option(key)));
$("by").onchange = () => change({ by: labelKeys[$("by").selectedIndex] });
