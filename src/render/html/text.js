// Figures as text, and text as elements. The page of the HTTP server uses this file too.
// Names come from the profiled program, so they only ever go into a document as text.
const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const SCALES = new Map([
  ["nanoseconds", [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]]],
  ["bytes", [[2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]]],
]);
const COUNT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

function figure(value, unit) {
  if (!SCALES.has(unit)) return COUNT.format(Math.round(value) || 0);
  const [scale, suffix] = SCALES.get(unit).find(([scale]) => Math.abs(value) >= scale) ?? [1, ""];
  return +(value / scale).toFixed(2) + suffix;
}

const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

// Calls `redraw`, which replaces what is in `parent`. The focus stays on the element with the same `key`.
function keepingFocus(parent, redraw) {
  const key = parent.contains(document.activeElement) ? document.activeElement.key : undefined;
  redraw();
  if (key === undefined) return;
  const candidates = [...parent.querySelectorAll("a, button, [tabindex]")];
  (candidates.find((candidate) => candidate.key === key) ?? candidates[0])?.focus({ preventScroll: true });
}
