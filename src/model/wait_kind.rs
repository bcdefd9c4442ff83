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
    FuturesMutex = "futures::lock::Mutex",
    FuturesMpsc = "futures::channel::mpsc",
    FuturesOneshot = "futures::channel::oneshot",
    Flume = "flume",
    BlockingChannel = "blocking",
    Http2 = "h2",
    HttpBody = "hyper body",
    Deadpool = "deadpool",
    Bb8 = "bb8",
    SqlxPool = "sqlx::Pool",
    BlockingPool = "spawn_blocking",
    Rayon = "rayon",
    Thread = "thread",
    Timer = "timer",
    Socket = "socket",
    Task = "task",
    Signal = "signal",
}

impl Primitive {
    /// Whether only one thread or task can hold it at a time.
    pub(crate) fn is_mutex(self) -> bool {
        matches!(
            self,
            Self::StdMutex
                | Self::ParkingLotMutex
                | Self::PthreadMutex
                | Self::TokioMutex
                | Self::FuturesMutex
        )
    }

    /// For a thing that can be held: whether it is a lock, and no pool, semaphore or channel.
    pub(crate) fn is_lock(self) -> bool {
        !self.is_counted() && !self.is_queue() && !self.is_reply()
    }

    pub(crate) fn is_pool(self) -> bool {
        matches!(self, Self::Deadpool | Self::Bb8 | Self::SqlxPool)
    }

    /// Whether it has several places, so that any one holder can end a wait for it.
    pub(crate) fn is_counted(self) -> bool {
        self.is_pool() || self.has_workers() || self == Self::Semaphore
    }

    /// Whether it is a pool of threads that run jobs.
    pub(crate) fn has_workers(self) -> bool {
        matches!(self, Self::BlockingPool | Self::Rayon)
    }

    /// Whether it is the end of a task or a thread.
    pub(crate) fn is_end(self) -> bool {
        matches!(self, Self::Task | Self::Thread)
    }

    /// Whether it is an async lock, a semaphore or a pool.
    pub(crate) fn is_acquired_by_tasks(self) -> bool {
        self.is_pool()
            || matches!(self, Self::TokioMutex | Self::TokioRwLock | Self::FuturesMutex | Self::Semaphore)
    }

    /// Whether it is a channel in which each message waits for one receiver.
    pub(crate) fn is_queue(self) -> bool {
        matches!(self, Self::Mpsc | Self::FuturesMpsc | Self::Flume | Self::BlockingChannel | Self::HttpBody)
    }

    /// Whether it brings one answer to one question.
    pub(crate) fn is_reply(self) -> bool {
        matches!(self, Self::Oneshot | Self::FuturesOneshot | Self::Http2)
    }
}

/// What a task waits for. In JSON it is stored as its name.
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

    /// False for a kind that is not known.
    pub(crate) fn is(&self, question: fn(Primitive) -> bool) -> bool {
        self.known().is_some_and(question)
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
    /// A kind of access that only a later version knows.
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
