//! The messages of pprof's `profile.proto`, with the fields that we use. Strings are indices into
//! `string_table`.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub(super) sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub(super) sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub(super) mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub(super) location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub(super) function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    pub(super) string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    pub(super) time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub(super) duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    pub(super) period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    pub(super) period: i64,
    #[prost(int64, repeated, tag = "13")]
    pub(super) comment: Vec<i64>,
    #[prost(int64, tag = "14")]
    pub(super) default_sample_type: i64,
    /// Our own field, which other readers skip. `pprof_observation` says what it holds.
    #[prost(bytes = "vec", repeated, tag = "30")]
    pub(super) observation: Vec<Vec<u8>>,
    /// Our own field, which other readers skip.
    #[prost(message, optional, tag = "31")]
    pub(super) timeline: Option<Timeline>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Timeline {
    #[prost(uint64, tag = "1")]
    pub(super) start_nanos: u64,
    #[prost(uint64, tag = "2")]
    pub(super) slot_nanos: u64,
    #[prost(uint32, tag = "3")]
    pub(super) slots: u32,
    #[prost(message, repeated, tag = "4")]
    pub(super) usage: Vec<Point>,
    /// The start and the end of each gap, in milliseconds.
    #[prost(uint64, repeated, tag = "5")]
    pub(super) gaps: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Point {
    #[prost(uint64, tag = "1")]
    pub(super) milliseconds: u64,
    #[prost(uint32, tag = "2")]
    pub(super) millicores: u32,
    #[prost(uint64, optional, tag = "3")]
    pub(super) rss_bytes: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ValueType {
    #[prost(int64, tag = "1")]
    pub(super) name: i64,
    #[prost(int64, tag = "2")]
    pub(super) unit: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    pub(super) location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub(super) value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub(super) label: Vec<Label>,
    /// Our own field, which other readers skip. `pprof_time` says what it holds.
    #[prost(sint64, repeated, tag = "1000")]
    pub(super) moments: Vec<i64>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(super) struct Label {
    #[prost(int64, tag = "1")]
    pub(super) key: i64,
    #[prost(int64, tag = "2")]
    pub(super) text: i64,
    #[prost(int64, tag = "3")]
    pub(super) number: i64,
    #[prost(int64, tag = "4")]
    pub(super) unit: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) memory_start: u64,
    #[prost(uint64, tag = "3")]
    pub(super) memory_limit: u64,
    #[prost(uint64, tag = "4")]
    pub(super) file_offset: u64,
    #[prost(int64, tag = "5")]
    pub(super) filename: i64,
    #[prost(int64, tag = "6")]
    pub(super) build_id: i64,
    #[prost(bool, tag = "7")]
    pub(super) has_functions: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Location {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub(super) address: u64,
    #[prost(message, repeated, tag = "4")]
    pub(super) line: Vec<Line>,
    /// Our own field, which other readers skip. Code without a symbol has no `line`, but has here
    /// the `module+0x…` of its function, so that the function's samples still add up.
    #[prost(message, optional, tag = "1000")]
    pub(super) placeholder: Option<Line>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Line {
    #[prost(uint64, tag = "1")]
    pub(super) function_id: u64,
    #[prost(int64, tag = "2")]
    pub(super) line: i64,
}

/// `system_name` stays empty: where it equals `name`, pprof strips `<A as B>` from the name.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Function {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(int64, tag = "2")]
    pub(super) name: i64,
    #[prost(int64, tag = "4")]
    pub(super) filename: i64,
}
