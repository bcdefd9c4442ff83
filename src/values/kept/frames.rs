//! The tree of roots and fields that memory is counted under.

use foldhash::HashMap;

use crate::layouts::{path, rustc};
use crate::model::keepers::{Frame, FrameKind, KeptTree, Node};
use crate::symbols::types::{Type, TypeId, Types};

/// Below this depth, memory is counted under the last frame that has one.
const MAX_DEPTH: usize = 48;
/// What a node takes, with its entry among the children and its share of the frames.
const NODE_BYTES: usize = 256;

/// The place of a frame in [`Frames`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FrameId(u32);

/// The frames last for all walks of one reading, and the nodes for one.
pub(super) struct Frames<'a> {
    /// Tells by a crate's name whether it is the user's.
    is_own: &'a dyn Fn(&str) -> bool,
    frames: Vec<(Frame, Option<TypeId>)>,
    by_path: HashMap<(FrameKind, String), FrameId>,
    /// The frames, by a type and one of its members. A collection that is an item has no member.
    by_type: HashMap<(TypeId, Option<usize>), FrameId>,
    pub(super) nodes: Vec<(Node, FrameId)>,
    children: HashMap<(Option<u32>, FrameId), u32>,
    most_nodes: usize,
    lacks_frames: bool,
}

impl<'a> Frames<'a> {
    pub(super) fn new(is_own: &'a dyn Fn(&str) -> bool, bytes: usize) -> Self {
        let (frames, by_path, by_type, nodes, children) = Default::default();
        Self {
            is_own,
            frames,
            by_path,
            by_type,
            nodes,
            children,
            most_nodes: bytes / NODE_BYTES,
            lacks_frames: false,
        }
    }

    /// `name` is for sentences, and `path` for flame graphs.
    pub(super) fn add(
        &mut self,
        kind: FrameKind,
        name: &str,
        path: &str,
        of_type: Option<TypeId>,
    ) -> FrameId {
        *self.by_path.entry((kind, path.to_owned())).or_insert_with(|| {
            let is_own = path.split_once("::").is_some_and(|(name, _)| (self.is_own)(name));
            let frame = Frame { kind, name: name.to_owned(), path: path.to_owned(), is_own, type_name: None };
            self.frames.push((frame, of_type));
            FrameId(self.frames.len() as u32 - 1)
        })
    }

    pub(super) fn variable(&mut self, function: &str, name: &str, of_type: TypeId) -> FrameId {
        let (function, name) = (path::plain(function), rustc::captured(name));
        self.add(
            FrameKind::Field,
            &format!("{name} in {function}"),
            &format!("{function}.{name}"),
            Some(of_type),
        )
    }

    /// `holder` has the member. It is `owner` itself, or else its `variant`.
    pub(super) fn member(
        &mut self,
        owner: &Type,
        variant: Option<&str>,
        holder: (TypeId, &Type),
        index: usize,
    ) -> FrameId {
        if let Some(known) = self.by_type.get(&(holder.0, Some(index))) {
            return *known;
        }
        let member = &holder.1.members()[index];
        let frame = if rustc::is_coroutine(&owner.name) || rustc::is_closure(&owner.name) {
            self.variable(&owner.name, &member.name, member.of_type)
        } else {
            let whole = path::plain(&owner.name);
            let (module, own_name) = whole.rsplit_once("::").unwrap_or(("", &whole));
            let of_type = [own_name].into_iter().chain(variant).collect::<Vec<_>>().join("::");
            let name = format!("{of_type}.{}", member.name);
            self.add(FrameKind::Field, &name, &[module, &name].join("::"), Some(member.of_type))
        };
        *self.by_type.entry((holder.0, Some(index))).or_insert(frame)
    }

    /// For a collection that is an item of another.
    pub(super) fn inner_collection(&mut self, id: TypeId, types: &mut Types<'_>) -> FrameId {
        if let Some(known) = self.by_type.get(&(id, None)) {
            return *known;
        }
        let frame = self.remark(&types.short_name(id));
        *self.by_type.entry((id, None)).or_insert(frame)
    }

    /// A frame that says what the memory is.
    pub(super) fn remark(&mut self, what: &str) -> FrameId {
        self.add(FrameKind::Remark, what, &format!("[{what}]"), None)
    }

    /// The node for `frame` below `parent`. A type that contains itself leads back to the node further up.
    /// `None` if there is no room, which there always is for a root.
    pub(super) fn enter(&mut self, parent: Option<u32>, frame: FrameId) -> Option<u32> {
        if let Some(known) = self.children.get(&(parent, frame)) {
            return Some(*known);
        }
        let above = Vec::from_iter(std::iter::successors(parent, |at| self.nodes[*at as usize].0.parent));
        self.lacks_frames |= self.nodes.len() >= self.most_nodes;
        if parent.is_some() && (above.len() >= MAX_DEPTH || self.lacks_frames) {
            return None;
        }
        let node = above.into_iter().find(|at| self.nodes[*at as usize].1 == frame).unwrap_or_else(|| {
            self.nodes.push((Node { parent, frame: frame.0 as usize, ..Node::default() }, frame));
            self.nodes.len() as u32 - 1
        });
        Some(*self.children.entry((parent, frame)).or_insert(node))
    }

    /// Ends a walk. Only the frames that have memory below them are given the names of their types.
    pub(super) fn take_tree(&mut self, types: &mut Types<'_>) -> KeptTree {
        self.children.clear();
        let nodes = Vec::from_iter(self.nodes.drain(..).map(|(node, _)| node));
        let mut tree =
            KeptTree { nodes, lacks_frames: std::mem::take(&mut self.lacks_frames), ..KeptTree::default() };
        for (node, total) in tree.nodes.iter().zip(tree.totals()) {
            let (frame, of_type) = &mut self.frames[node.frame];
            if let Some(of_type) = of_type.take_if(|_| total > 0.0) {
                frame.type_name = Some(types.short_name(of_type));
            }
        }
        tree.frames = self.frames.iter().map(|(frame, _)| frame.clone()).collect();
        tree
    }
}
