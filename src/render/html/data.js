// The profile, as `data.rs` wrote it. Large tables are typed arrays, one for each column.
const data = JSON.parse($("data").textContent);
const FUNCTIONS = data.names.length;
const homeOf = (id) => data.homes[data.homeOfNames[id]];
const isOwn = data.names.map((_, id) => homeOf(id).kind === "own");
const labelSets = data.labelSets.map((pairs) => new Map(pairs));

async function numberReader(base64) {
  const text = atob(base64), packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let at = 0;
  const next = () => {
    let number = bytes[at] & 127;
    for (let scale = 128; bytes[at++] & 128; scale *= 128) number += (bytes[at] & 127) * scale;
    return number;
  };
  return { next, signed: () => (bytes[at] & 1 ? -(next() + 1) / 2 : next() / 2) };
}

// A frame is a function at one line. Location `n` has the frames from `starts[n]` up to `starts[n + 1]`.
function readFrames({ next }) {
  const frames = { name: [], file: [], line: [], isInlined: [], starts: [0] };
  for (let locations = next(); locations > 0; locations--) {
    for (let count = next(), at = 0; at < count; at++) {
      frames.name.push(next());
      frames.file.push(next());
      frames.line.push(next());
      frames.isInlined.push(at > 0);
    }
    frames.starts.push(frames.name.length);
  }
  return frames;
}

// Sample `n` has the ticks from `ticks.starts[n]` up to `ticks.starts[n + 1]`. A tick is the part of
// a sample that fell on one thread, spread evenly over `span` steps of time.
function readSamples({ next, signed }, frames) {
  const { samples: count, nodes, ticks: tickCount } = data.counts;
  const tree = emptyTree(nodes + 1, count), path = [0];
  const samples = { count, labels: new Int32Array(count), values: data.types.map(() => new Float64Array(count)) };
  const column = () => new Int32Array(tickCount);
  const ticks = { starts: new Int32Array(count + 1), step: column(), span: column(), lane: column(), share: new Float64Array(tickCount) };
  for (let sample = 0, tick = 0; sample < count; sample++) {
    let depth = next();
    for (let added = next(); added > 0; added--) {
      const location = next();
      let node = path[depth];
      for (let frame = frames.starts[location]; frame < frames.starts[location + 1]; frame++) node = addNode(tree, node, frames.name[frame], frame);
      path[++depth] = node;
    }
    tree.leaves[sample] = path[depth];
    samples.labels[sample] = next();
    for (const values of samples.values) values[sample] = signed();
    const moments = next(), whole = samples.values[data.shown][sample];
    for (let left = moments, step = 0; left > 0; left--, tick++) {
      ticks.step[tick] = step += signed();
      ticks.span[tick] = next();
      ticks.lane[tick] = next();
      const amount = signed();
      ticks.share[tick] = whole ? amount / whole : 1 / moments;
    }
    ticks.starts[sample + 1] = tick;
  }
  return { samples, ticks, fullTree: finishTree(tree) };
}

const reader = await numberReader(data.numbers);
const frames = readFrames(reader);
const { samples, ticks, fullTree } = readSamples(reader, frames);

const placeOf = (frame, files = data.shortFiles) => files[frames.file[frame]] + (frames.line[frame] ? `:${frames.line[frame]}` : "");
