//! The largest keepers of a snapshot as a flame graph: the roots on top, and below them the fields that lead to each keeper.

use serde::Serialize;

use crate::model::Observation;
use crate::model::keepers::{MemoryKeeper, NOTABLE_BYTES};
use crate::model::text::{bytes, printable};

/// The height of a row, in pixels.
const ROW: usize = 22;
/// At most this many names are drawn above a keeper.
const MAX_WAY: usize = 12;
/// In percent of the graph's width: a narrower box is not drawn, and a narrower label would cut its figure short.
const LEAST_BOX: f64 = 0.3;
const LEAST_FOR_A_FIGURE: f64 = 25.0;

#[derive(Serialize)]
pub(crate) struct KeepersGraph {
    /// The graph's height, in pixels.
    height: usize,
    boxes: Vec<KeeperBox>,
}

/// The fields have the names of an element's properties, so that the page can assign them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KeeperBox {
    class_name: &'static str,
    style: String,
    text_content: String,
    title: String,
}

/// What the boxes are made from.
struct Branch {
    name: String,
    class: &'static str,
    bytes: u64,
    children: Vec<Branch>,
}

impl Branch {
    /// Adds `size` to the child of that name, which is made if it is new.
    fn grow(&mut self, name: String, class: &'static str, size: u64) -> &mut Self {
        let known = self.children.iter().position(|child| child.name == name && child.class == class);
        let at = known.unwrap_or_else(|| {
            self.children.push(Self { name, class, bytes: 0, children: Vec::new() });
            self.children.len() - 1
        });
        let child = &mut self.children[at];
        child.bytes = child.bytes.saturating_add(size);
        child
    }

    fn add_keeper(&mut self, keeper: &MemoryKeeper) {
        let MemoryKeeper { field, through, mostly_in, .. } = keeper;
        // A root can itself be the keeper.
        let root = (keeper.root != field.name).then(|| keeper.root_in_words());
        let way = root.iter().chain(through).take(MAX_WAY);
        let parent = way.fold(self, |branch, name| branch.grow(name.clone(), "way", field.bytes));
        let keeper = parent.grow(field.with_items(), "keeper", field.bytes);
        if let Some(inner) = mostly_in {
            keeper.grow(inner.with_items(), "way", inner.bytes.min(field.bytes));
        }
    }
}

impl KeepersGraph {
    /// `None` if no keeper was read, or the heap is too small to matter.
    pub(crate) fn of(seen: &Observation) -> Option<Self> {
        let keepers =
            seen.keepers.as_ref().filter(|keepers| keepers.bytes > 0 && !keepers.largest.is_empty())?;
        let mut heap = Branch { name: "the heap".to_owned(), class: "rest", bytes: 0, children: Vec::new() };
        keepers.largest.iter().for_each(|keeper| heap.add_keeper(keeper));
        heap.grow("other keepers".to_owned(), "rest", keepers.other_bytes);
        let not_reached = seen.resident.as_ref().map_or(0, |rows| rows.not_reached_bytes);
        heap.grow("not reached from any root".to_owned(), "rest", not_reached);
        heap.bytes = heap.children.iter().map(|child| child.bytes).fold(0, u64::saturating_add);
        (heap.bytes >= NOTABLE_BYTES).then_some(())?;
        let mut graph = Self { height: 0, boxes: Vec::new() };
        graph.place(&heap, 0, 0.0, heap.bytes as f64);
        Some(graph)
    }

    /// `left` is a percentage of the graph's width, and `whole` is the bytes that fill that width.
    fn place(&mut self, branch: &Branch, depth: usize, mut left: f64, whole: f64) {
        let percent = |branch: &Branch| 100.0 * branch.bytes as f64 / whole;
        let (name, size, width) = (printable(&branch.name), bytes(branch.bytes), percent(branch));
        self.height = self.height.max((depth + 1) * ROW);
        self.boxes.push(KeeperBox {
            class_name: branch.class,
            style: format!("left:{left:.2}%;width:{width:.2}%;top:{}px", depth * ROW),
            text_content: if width < LEAST_FOR_A_FIGURE {
                name.to_string()
            } else {
                format!("{size}  {name}")
            },
            title: format!("{name}: {size}, {width:.1}% of the heap"),
        });
        for child in &branch.children {
            if percent(child) >= LEAST_BOX {
                self.place(child, depth + 1, left, whole);
            }
            left += percent(child);
        }
    }

    /// A section that needs no script. The HTTP server's page builds the same from JSON.
    #[cfg(feature = "cli")]
    pub(crate) fn to_html(&self) -> String {
        use crate::render::escape;

        let draw = |KeeperBox { class_name, style, text_content, title }: &KeeperBox| {
            let (title, text) = (escape(title), escape(text_content));
            format!("<div class=\"{class_name}\" style=\"{style}\" title=\"{title}\">{text}</div>\n")
        };
        format!(
            "<section><h2>Who keeps the heap</h2><div class=\"keepers\" style=\"height:{}px\">\n{}</div>\n<p class=\"hint\">\
             Orange boxes keep the memory, and width is bytes. A shared value is drawn under the first owner that was found.</p></section>\n",
            self.height,
            String::from_iter(self.boxes.iter().map(draw))
        )
    }
}
