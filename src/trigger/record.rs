//! Profiling a whole run for `sigdump record`.

use std::sync::Arc;

use crate::dumper::Core;
use crate::error::Result;
use crate::trigger::Stop;

pub(crate) fn start(_: &Arc<Core>) -> Result<Option<Stop>> {
    Ok(None)
}
