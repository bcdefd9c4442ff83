//! hyper 1, on which reqwest and axum speak HTTP/1.

use super::Names;
use super::stdlib::RAW_WAKER;
use super::types::Step::{Member, Pointee, Variant};
use super::types::{Handle, Layout, Role, Route, Shared, Types, When};
use crate::model::{Access, Primitive};

/// The first method of a `dyn` of it polls it.
pub(super) const BODY: Names = Names(&["http_body::Body"]);

/// All that is awaited inside one of these is the handling of a request.
pub(crate) const SERVES_A_REQUEST: Names = Names(&["hyper::dispatch::Server", "hyper::server::H2Stream"]);

/// What the task of a connection does while it has read only a part of a body whose length was announced.
pub(crate) const AMID_BODY: Role = Role::to(Primitive::HttpBody, Access::Read);

const TO_CHANNEL: Route = &[Member("shared"), Pointee];

/// That task passes a body on through a channel. Older versions use one of `futures`.
pub(super) const TYPES: Types = &[
    (
        Names(&["hyper::h1::Decoder"]),
        Layout::Handle(Handle::future(
            AMID_BODY,
            &[],
            &Shared::PLAIN,
            When::BitsAreNot(&[Member("kind"), Variant("Length"), Member("__0")], u64::MAX, 0),
        )),
    ),
    (
        Names(&["hyper::body::chan::Receiver"]),
        Layout::Handle(Handle::future(
            Role::to(Primitive::HttpBody, Access::Receive),
            TO_CHANNEL,
            &Shared::PLAIN,
            When::HasWaker(&[Member("shared"), Pointee, Member("receiver_waker"), RAW_WAKER]),
        )),
    ),
    (
        Names(&["hyper::body::chan::Sender"]),
        Layout::Handle(Handle::guard(Role::to(Primitive::HttpBody, Access::Send), TO_CHANNEL)),
    ),
];
