//! What Pyroscope asks of a push, with its default limits. Shares no code with the library.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;

/// Declares messages by their fields' numbers and types.
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $ty:ty = [$($kind:tt)*]),* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        struct $name { $(#[prost($($kind)*, tag = $tag)] $field: $ty),* }
    )*};
}

messages! {
    PushRequest { "1" series: Vec<Series> = [message, repeated] }
    Series { "1" labels: Vec<Pair> = [message, repeated], "2" samples: Vec<Raw> = [message, repeated] }
    Pair { "1" name: String = [string], "2" value: String = [string] }
    Raw { "1" profile: Vec<u8> = [bytes = "vec"], "2" id: String = [string] }
    Profile {
        "1" types: Vec<Kind> = [message, repeated],
        "2" samples: Vec<Sample> = [message, repeated],
        "4" locations: Vec<Location> = [message, repeated],
        "5" functions: Vec<Function> = [message, repeated],
        "6" strings: Vec<String> = [string, repeated],
        "9" time: i64 = [int64],
        "10" duration: i64 = [int64],
        "11" period_type: Option<Kind> = [message, optional]
    }
    Kind { "1" name: u64 = [uint64], "2" unit: u64 = [uint64] }
    Sample {
        "1" locations: Vec<u64> = [uint64, repeated],
        "2" values: Vec<i64> = [int64, repeated],
        "3" labels: Vec<Label> = [message, repeated]
    }
    Label { "1" key: u64 = [uint64], "2" text: u64 = [uint64] }
    Location { "1" id: u64 = [uint64], "4" lines: Vec<Line> = [message, repeated] }
    Line { "1" function: u64 = [uint64] }
    Function { "1" id: u64 = [uint64], "2" name: u64 = [uint64] }
}

/// A push that the server would store in full.
#[derive(Clone, Debug)]
pub struct Pushed {
    pub labels: BTreeMap<String, String>,
    pub id: String,
    /// The profile type of its last value, such as `wall:wall:nanoseconds:wall:nanoseconds`.
    pub kind: String,
    /// In seconds.
    pub start: f64,
    pub duration: f64,
    millisecond: i64,
    /// The sample's labels and its functions from the root on, with `;` between; its last value.
    pub stacks: Vec<(String, i64)>,
    pub raw_profile: Vec<u8>,
}

impl Pushed {
    /// The server takes such a profile and then drops it, whatever its id and its samples.
    pub fn is_duplicate_of(&self, other: &Self) -> bool {
        self.millisecond == other.millisecond && self.kind == other.kind && self.labels == other.labels
    }
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| rule.to_owned())
}

/// Also refuses what the server would cut or drop in silence.
pub fn accept(body: &[u8]) -> Result<Pushed, String> {
    let request = PushRequest::decode(body).map_err(|error| error.to_string())?;
    let [Series { labels: pairs, samples }] = &request.series[..] else { return Err("one series".into()) };
    let [raw] = &samples[..] else { return Err("one profile".into()) };
    let labels: BTreeMap<_, _> = pairs.iter().map(|pair| (pair.name.clone(), pair.value.clone())).collect();
    require(labels.len() == pairs.len(), "no label twice")?;
    require(labels.contains_key("__name__") && labels.contains_key("service_name"), "names")?;
    require(labels.get("__delta__").is_some_and(|delta| delta == "false"), "__delta__")?;
    for (name, value) in &labels {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        require(is_plain && name.starts_with(|c: char| !c.is_ascii_digit()), "label name")?;
        require(name.len() <= 1024 && value.len() <= 2048, "label length")?;
    }

    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&raw.profile[..])
        .read_to_end(&mut bytes)
        .map_err(|error| error.to_string())?;
    let profile = Profile::decode(&bytes[..]).map_err(|error| error.to_string())?;
    require(bytes.len() < 2_000_000 && profile.samples.len() <= 16_000, "size")?;
    require(profile.strings.first().is_some_and(String::is_empty), "string 0")?;
    require(profile.strings.iter().all(|text| text.len() <= 65_535), "string length")?;
    let start = profile.time as f64 / 1e9;
    let age = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() - start;
    require((-600.0..3600.0).contains(&age), "time")?;
    let text = |index: u64| profile.strings.get(index as usize).map(String::as_str).ok_or("string index");
    let kind = |kind: &Kind| Ok::<_, &str>(format!("{}:{}", text(kind.name)?, text(kind.unit)?));
    let types = profile.types.iter().map(kind).collect::<Result<Vec<_>, _>>()?;
    require(types.iter().all(|kind| !kind.contains('-')), "sample type")?;
    let period = kind(profile.period_type.as_ref().ok_or("period type")?)?;

    let functions: HashMap<_, _> = profile.functions.iter().map(|entry| (entry.id, entry.name)).collect();
    let locations: HashMap<_, _> = profile.locations.iter().map(|entry| (entry.id, &entry.lines)).collect();
    require(!functions.contains_key(&0) && !locations.contains_key(&0), "id 0")?;
    let mut stacks = Vec::new();
    for Sample { locations: stack, values, labels: own } in &profile.samples {
        require(values.len() == types.len() && stack.len() <= 1000, "value count and depth")?;
        require(values.iter().all(|value| *value >= 0) && values.iter().any(|value| *value > 0), "values")?;
        require(labels.len() + own.len() <= 30, "label count")?;
        let mut names = Vec::new();
        for label in own {
            names.push(format!("{}={}", text(label.key)?, text(label.text)?));
        }
        for location in stack.iter().rev() {
            for line in locations.get(location).ok_or("location id")?.iter().rev() {
                names.push(text(*functions.get(&line.function).ok_or("function id")?)?.to_owned());
            }
        }
        stacks.push((names.join(";"), values[types.len() - 1]));
    }
    require(labels.len() <= 30, "label count")?;
    Ok(Pushed {
        kind: format!("{}:{}:{period}", labels["__name__"], types.last().ok_or("sample types")?),
        labels,
        id: raw.id.clone(),
        start,
        duration: profile.duration as f64 / 1e9,
        millisecond: profile.time / 1_000_000,
        stacks,
        raw_profile: raw.profile.clone(),
    })
}
