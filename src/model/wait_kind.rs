//! The kinds of thing that a thread or a task can wait for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Declares [`Primitive`] from its variants and their names in a dump.
macro_rules! primitives {
    ($($variant:ident = $name:literal,)*) => {
        /// A lock, a channel or another thing to wait for that sigdump knows.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub(crate) enum Primitive {
            $($variant,)*
        }

        impl Primitive {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

primitives! {
    StdMutex = "std::sync::Mutex",
    StdRwLock = "std::sync::RwLock",
    StdOnce = "std::sync::Once",
    ParkingLotMutex = "parking_lot::Mutex",
    ParkingLotRwLock = "parking_lot::RwLock",
    ParkingLotOnce = "parking_lot::Once",
    OnceCell = "once_cell::OnceCell",
    DashMap = "dashmap::DashMap",
    PthreadMutex = "pthread_mutex",
    PthreadRwLock = "pthread_rwlock",
    TokioMutex = "tokio::sync::Mutex",
    TokioRwLock = "tokio::sync::RwLock",
    Semaphore = "tokio::sync::Semaphore",
    Notify = "tokio::sync::Notify",
    Mpsc = "tokio::sync::mpsc",
    Oneshot = "tokio::sync::oneshot",
    Broadcast = "tokio::sync::broadcast",
    Watch = "tokio::sync::watch",
    Timer = "timer",
    Socket = "socket",
    Task = "task",
    Signal = "signal",
}

impl Primitive {
    /// Whether only one thread or task can hold it at a time.
    pub(crate) fn is_mutex(self) -> bool {
        matches!(self, Self::StdMutex | Self::ParkingLotMutex | Self::PthreadMutex | Self::TokioMutex)
    }
}

/// In JSON it is its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum WaitKind {
    Known(Primitive),
    /// Any other future, by the name of its type.
    Other(String),
}

impl WaitKind {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Known(primitive) => primitive.name(),
            Self::Other(name) => name,
        }
    }

    pub(crate) fn known(&self) -> Option<Primitive> {
        if let Self::Known(primitive) = self { Some(*primitive) } else { None }
    }
}

impl Default for WaitKind {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl PartialEq<Primitive> for WaitKind {
    fn eq(&self, primitive: &Primitive) -> bool {
        self.known() == Some(*primitive)
    }
}

impl From<Primitive> for WaitKind {
    fn from(primitive: Primitive) -> Self {
        Self::Known(primitive)
    }
}

impl From<String> for WaitKind {
    fn from(name: String) -> Self {
        let known = Primitive::ALL.iter().find(|primitive| primitive.name() == name);
        known.map_or(Self::Other(name), |primitive| Self::Known(*primitive))
    }
}

impl From<WaitKind> for String {
    fn from(kind: WaitKind) -> Self {
        kind.name().to_owned()
    }
}

impl fmt::Display for WaitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What is to be done with a read-write lock, a socket or a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    Read,
    Write,
    Send,
    Receive,
    /// One that only a later version knows.
    #[serde(other)]
    Use,
}

impl Access {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Use => "use",
        }
    }
}
