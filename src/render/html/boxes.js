// The boxes of the flame graph. A box is the nodes that have one path of names, and its children are
// worked out only when it is wide enough to draw. So the work follows the picture, not the profile.
const MAX_BOXES = 1500;
const MIN_PIXELS = 2;

function newBox(name, parent) {
  return { name, parent, depth: parent ? parent.depth + 1 : 0, nodes: [], leaves: [], total: 0, size: 0, rest: 0, self: 0 };
}

// With leaves first, `nodes` are how far each stack has been climbed, and `leaves` where it began.
function childrenOf(box, tree) {
  if (box.children) return box.children;
  const { value, size } = nodeSums(tree), column = view.invert ? "self" : "total", byName = new Map();
  const values = value[column], sizes = size[column], rests = restSums(tree)?.[column];
  let child;
  const add = (node, counted) => {
    if (sizes[counted] === 0 && values[counted] === 0 && !rests?.[counted]) return;
    const name = tree.name[node];
    if (child?.name !== name) child = byName.get(name) ?? byName.set(name, newBox(name, box)).get(name);
    child.nodes.push(node);
    if (view.invert) child.leaves.push(counted);
    else child.self += value.self[node];
    child.total += values[counted];
    child.size += sizes[counted];
    if (rests) child.rest += rests[counted];
  };
  if (!view.invert) {
    for (const node of box.nodes) for (let at = tree.firstChild[node]; at; at = tree.sibling[at]) add(at, at);
  } else if (box.parent) {
    box.nodes.forEach((node, at) => tree.parent[node] && add(tree.parent[node], box.leaves[at]));
  } else {
    for (let node = 1; node < tree.size; node++) add(chargedNode(tree, node), node);
  }
  box.children = [...byName.values()].filter((one) => one.size > 0).sort((a, b) => b.size - a.size || a.name - b.name);
  return box.children;
}

const rootBox = remembered(() => [selectionKey(), view.invert, view.all], () => {
  const { value, size } = nodeSums(shownTree()), rest = restSums(shownTree());
  return { ...newBox(-1, null), nodes: [0], total: value.total[0], size: size.total[0], rest: rest?.total[0] };
});

// As in the table: what ends in the function, or in the folded frames that it calls.
function selfOf(box) {
  if (view.invert) return box.depth === 1 ? box.total : undefined;
  const below = childrenOf(box, shownTree()).filter((child) => child.name >= BELOW && child.name < OUTSIDE);
  return below.reduce((sum, child) => sum + child.total, box.self);
}

const pathOf = (box) => (box.parent ? [...pathOf(box.parent), box.name] : []);

// As much of the zoom as the selection has.
function zoomedBox() {
  let box = rootBox();
  for (const name of view.zoom) {
    const child = childrenOf(box, shownTree()).find((one) => one.name === name);
    if (!child) break;
    box = child;
  }
  return box;
}

// The zoomed box, its callers, and the widest of the boxes below it, each with `left` and `width` as
// parts of the graph's width. `isCut` marks those that have children left out.
function layOut(pixels) {
  const zoomed = zoomedBox(), placed = [], tree = shownTree();
  for (let box = zoomed.parent; box; box = box.parent) placed.unshift({ box, left: 0, width: 1, isAbove: true });
  // The narrowest first.
  const waiting = [{ box: zoomed, left: 0, width: 1 }], limit = placed.length + MAX_BOXES;
  while (waiting.length && placed.length < limit) {
    const place = waiting.pop();
    placed.push(place);
    let left = place.left, cut = 0;
    for (const box of childrenOf(place.box, tree)) {
      const width = box.size / zoomed.size;
      if (width * pixels < MIN_PIXELS) cut += width;
      else waiting.splice(waiting.findLastIndex((other) => other.width < width) + 1, 0, { box, left, width, above: place });
      left += width;
    }
    place.isCut = cut * pixels >= MIN_PIXELS;
  }
  for (const { above } of waiting) above.isCut = true;
  return placed;
}
