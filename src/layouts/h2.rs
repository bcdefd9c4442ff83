//! h2 0.4, on which hyper, reqwest and tonic speak HTTP/2. A request and the task of its connection share the
//! table of streams.

use super::Names;
use super::types::Step::{Member, Pointee};
use super::types::{Contents, Handle, Layout, Role, Shared, Types, When};
use crate::model::{Access, Primitive};

pub(super) const TYPES: Types = &[
    (
        Names(&["h2::client::ResponseFuture"]),
        Layout::Handle(Handle::future(
            Role::to(Primitive::Http2, Access::Receive),
            &[Member("inner"), Pointee],
            &Shared::PLAIN,
            When::Always,
        )),
    ),
    (
        Names(&["h2::proto::Connection"]),
        Layout::Handle(Handle {
            contents: Contents::Own(&[Member("codec")]),
            ..Handle::guard(
                Role::to(Primitive::Http2, Access::Send),
                &[Member("inner"), Member("streams"), Member("inner"), Pointee],
            )
        }),
    ),
];
