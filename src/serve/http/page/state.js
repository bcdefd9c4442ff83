// A snapshot's state as a tree. A branch is built when it is opened, so its size does not matter.
const BRANCH_ROWS = 200;

// JavaScript would round a long integer, so where the browser gives the digits, they are kept.
class Digits extends String {}
const parseExactly = (text) => JSON.parse(text, (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) && context ? new Digits(context.source) : value));

function stateRows(entries, from = 0) {
  const rows = entries.slice(from, from + BRANCH_ROWS).map(([name, value]) => stateRow(name, value));
  const left = entries.length - from - rows.length;
  const more = element("button", { onclick: () => more.replaceWith(...stateRows(entries, from + BRANCH_ROWS)) }, `Show more of ${figure(left)}`);
  return left ? [...rows, more] : rows;
}

function stateRow(name, value) {
  const key = element("span", { className: "key" }, `${name}: `);
  if (value instanceof Digits) return element("div", {}, key, String(value));
  const entries = value && typeof value === "object" ? Object.entries(value) : [];
  if (!entries.length) return element("div", {}, key, JSON.stringify(value));
  const branch = element("details", {}, element("summary", {}, key, counted(entries.length, Array.isArray(value) ? "item" : "field")));
  branch.addEventListener("toggle", () => branch.append(...stateRows(entries)), { once: true });
  return branch;
}

// The file is fetched only when the state is asked for. After a failure, opening it again asks again.
function stateSection(path) {
  const tree = element("div", { className: "tree" }, "Reading…");
  const section = element("details", { id: "state" }, element("summary", {}, "The service's state"), tree);
  section.ontoggle = async () => {
    if (!section.open) return;
    try {
      const { state, errors } = parseExactly(await (await ask(path)).text());
      const missing = Object.entries(errors ?? {}).map(([name, why]) => element("div", { className: "missing" }, `${name} is missing: ${why}`));
      const rows = [...missing, ...stateRows(Object.entries(state ?? {}))];
      tree.replaceChildren(...(rows.length ? rows : ["The snapshot has no state."]));
      section.ontoggle = null;
    } catch (error) {
      tree.replaceChildren(explain(error));
    }
  };
  return section;
}
