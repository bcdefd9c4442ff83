//! How a process's memory has gone over hours, as the watch has seen it. The fields' names here are the file's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Observation;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MemoryTrend {
    /// The oldest first.
    pub(crate) readings: Vec<TrendReading>,
    /// The earliest look at the keepers since which memory has grown steadily.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) earlier: Option<EarlierLook>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TrendReading {
    pub(crate) seconds_ago: u64,
    /// What is resident and of no file, and what is swapped out.
    pub(crate) private_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct EarlierLook {
    pub(crate) seconds_ago: u64,
    /// What was seen. It has only the figures, the keepers and the resident rows.
    pub(crate) seen: Box<Observation>,
}

impl MemoryTrend {
    /// The lowest reading in each quarter of the last `seconds`, with its time since the start of that period. A buffer
    /// that fills and is flushed does not raise these floors.
    pub(crate) fn floors(&self, seconds: u64) -> Option<Vec<(Duration, u64)>> {
        let readings = Vec::from_iter(self.readings.iter().filter(|reading| reading.seconds_ago <= seconds));
        let floor = |quarter: usize| {
            let part = &readings[quarter * readings.len() / 4..(quarter + 1) * readings.len() / 4];
            let lowest = part.iter().map(|reading| reading.private_bytes).min()?;
            Some((Duration::from_secs(seconds - part.first()?.seconds_ago), lowest))
        };
        (0..4).map(floor).collect()
    }

    /// Whether each of the floors is above the one before by a fair part of the whole gain.
    pub(crate) fn has_grown_steadily(&self, seconds: u64) -> bool {
        self.floors(seconds).is_some_and(|floors| {
            let least = floors[3].1.saturating_sub(floors[0].1) / 12;
            floors.windows(2).all(|pair| pair[1].1 > pair[0].1.saturating_add(least))
        })
    }
}
