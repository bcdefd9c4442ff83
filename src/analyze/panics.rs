//! Where a panic was, by the names on its stack.

use std::sync::Arc;

use super::activity;
use crate::layouts::{Path, sigdump, stdlib, tokio, tracing};
use crate::model::snapshot::NamedStack;
use crate::model::{Frame, Names};

/// The stack from where the panic was raised, and the function of the task that it was in.
pub(crate) fn stack_and_task(frames: &[Frame], names: &Names) -> (NamedStack, Option<String>) {
    let symbols = Vec::from_iter(frames.iter().flat_map(|frame| names.symbols(*frame)));
    let is_the_panic_itself = |path: Path<'_>| stdlib::ANY.has(&path) || sigdump::ANY.has(&path);
    let stack =
        Vec::from_iter(symbols.iter().skip_while(|symbol| is_the_panic_itself(Path::of_symbol(symbol))));
    let is_wrapper =
        |path: &Path<'_>| [stdlib::ANY, tokio::ANY, sigdump::ANY, tracing::ANY].iter().any(|it| it.has(path));
    let inside = activity::in_task(&stack).unwrap_or_default().iter().rev();
    let task =
        inside.map(|symbol| Path::of_symbol(symbol)).find(|path| !is_wrapper(path)).map(|path| path.plain());
    (NamedStack(stack.iter().map(|symbol| Arc::new((*symbol).clone())).collect()), task)
}
