//! Open descriptors as text. Nothing here is escaped.

use std::fmt;

use crate::model::descriptors::{DescriptorGroup, DescriptorKind as Kind, Descriptors};
use crate::model::order::Order;
use crate::model::text;

/// `1,204 of 4,096 descriptors are open: 1,190 file, 12 tcp, 2 eventfd`.
impl fmt::Display for Descriptors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit.map(|limit| format!(" of {}", text::count(limit))).unwrap_or_default();
        let mut kinds = Vec::from_iter(&self.kinds);
        kinds.order_by_key(|(_, count)| std::cmp::Reverse(**count));
        let kinds =
            Vec::from_iter(kinds.iter().map(|(kind, count)| format!("{} {kind}", text::count(**count))));
        let colon = if kinds.is_empty() { "" } else { ": " };
        write!(f, "{}{limit} descriptors are open{colon}{}", text::count(self.open), kinds.join(", "))
    }
}

/// `900 tcp sockets from 10.0.0.7 on port 8080 (close_wait)`, `40 files at /tmp/*`.
impl fmt::Display for DescriptorGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let socket = if matches!(self.kind, Kind::Tcp | Kind::Udp | Kind::Unix) { " socket" } else { "" };
        f.write_str(&text::counted(self.count, &format!("{}{socket}", self.kind)))?;
        self.path.iter().try_for_each(|path| write!(f, " at {}", text::shorten(path, 200)))?;
        let direction = if self.port.is_some() { "from" } else { "to" };
        self.peer.iter().try_for_each(|peer| write!(f, " {direction} {peer}"))?;
        self.port.iter().try_for_each(|port| write!(f, " on port {port}"))?;
        self.state.iter().try_for_each(|state| write!(f, " ({state})"))
    }
}
