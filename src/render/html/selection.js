// From the view to what is counted: the weight of each sample, and their sums over the trees.
const canFold = isOwn.includes(true) && data.names.some((_, id) => !isOwn[id] && homeOf(id).kind !== "marker");
const isSigned = samples.values.map((values) => values.some((value) => value < 0));

// Returns a function that calls `work` again only when what `key` gives has changed.
function remembered(key, work) {
  let known, result;
  return () => {
    const now = JSON.stringify(key());
    if (now !== known) [known, result] = [now, work()];
    return result;
  };
}

const foldedTree = remembered(() => 0, foldTree);
const shownTree = () => (canFold && !view.all ? foldedTree() : fullTree);
const stepTime = (step) => Math.min(step * data.timeline.stepMillis, data.timeline.millis);
// The time between two steps, without the gaps that a sum of profiles may have.
function recordedMillis([from, to]) {
  const [start, end] = [stepTime(from), stepTime(to)];
  return data.timeline.gaps.reduce((left, gap) => left - Math.max(0, Math.min(end, gap[1]) - Math.max(start, gap[0])), end - start);
}
const rangeMillis = () => recordedMillis(view.range);
const restMillis = () => recordedMillis([0, data.timeline.steps]) - rangeMillis();
const isComparing = () => Boolean(view.compare && view.range && rangeMillis() > 0 && restMillis() > 0);

// For each set of labels, whether it passes the filter. The filter on the key `ignored` is left aside.
const passingSets = (ignored) => labelSets.map((set) => [...view.labels].every(([key, value]) => key === ignored || (set.get(key) ?? "") === value));

// Each sample's weight in the range, and its weight in the rest, scaled to the range's length.
// If a thread is chosen, only its part counts.
const timeKey = () => [view.type, view.range, view.thread];
const weightsInTime = remembered(timeKey, () => {
  const values = samples.values[view.type];
  if (!view.range && !view.thread) return { inRange: values, rest: values };
  const [from, to] = view.range ?? [0, data.timeline.steps], { starts, step, span, lane, share: part } = ticks;
  const scale = view.range ? rangeMillis() / (restMillis() || 1) : 0;
  const inRange = new Float64Array(samples.count), rest = new Float64Array(samples.count);
  for (let sample = 0; sample < samples.count; sample++) {
    for (let tick = starts[sample]; tick < starts[sample + 1]; tick++) {
      if (view.thread && laneIds[lane[tick]] !== view.thread) continue;
      const inside = Math.max(0, Math.min(to, step[tick] + span[tick]) - Math.max(from, step[tick])) / span[tick];
      inRange[sample] += values[sample] * part[tick] * inside;
      rest[sample] += values[sample] * part[tick] * (1 - inside) * scale;
    }
  }
  return { inRange, rest };
});

// For each sample, the first one whose stack has the same names.
const firstAlike = remembered(() => 0, () => {
  const paths = new Map(), firsts = new Map(), pathOf = new Int32Array(fullTree.size);
  const intern = (map, key, value) => map.get(key) ?? map.set(key, value).get(key);
  for (let node = 1; node < fullTree.size; node++) pathOf[node] = intern(paths, `${pathOf[fullTree.parent[node]]} ${fullTree.name[node]}`, node);
  return fullTree.leaves.map((leaf, sample) => intern(firsts, pathOf[leaf], sample));
});

// In a difference of two profiles, a stack is as wide as its net change, whatever the sign.
function sizesOf(weights) {
  const sizes = new Float64Array(samples.count);
  firstAlike().forEach((first, sample) => { sizes[first] += weights[sample]; });
  return sizes.map(Math.abs);
}

const selectionKey = () => [timeKey(), [...view.labels], isComparing()];
const selection = remembered(selectionKey, () => {
  const passes = passingSets(), { inRange, rest } = weightsInTime();
  const filtered = (weights) => (view.labels.size ? weights.map((weight, sample) => (passes[samples.labels[sample]] ? weight : 0)) : weights);
  const value = filtered(inRange), size = isSigned[view.type] ? sizesOf(value) : value;
  return { value, size, rest: isComparing() ? filtered(rest) : null, whole: size.reduce((sum, one) => sum + one, 0) };
});

// Returns a function of a tree, which works its sums out once for each selection.
function forEachTree(work) {
  const known = new Map();
  return (tree) => (known.get(tree) ?? known.set(tree, remembered(selectionKey, () => work(tree, selection()))).get(tree))();
}

const nodeSums = forEachTree((tree, weights) => {
  const value = sumTree(tree, weights.value, "value");
  return { value, size: weights.size === weights.value ? value : sumTree(tree, weights.size, "size") };
});
const restSums = forEachTree((tree, { rest }) => rest && sumTree(tree, rest, "rest"));
const selfSums = forEachTree((tree, { value, rest }) => ({ ...sumSelf(tree, value), rest: rest && sumSelf(tree, rest).self }));
const nameSums = forEachTree((tree) => ({ ...selfSums(tree), ...sumTotal(tree, nodeSums(tree).value.total) }));

const amount = (value) => figure(value, data.types[view.type][1]);
const signedAmount = (value) => (Math.round(value) > 0 ? "+" : "") + amount(Math.round(value));
const share = (value, whole = selection().whole) => `${(100 * value / (whole || 1)).toFixed(1)}%`;
