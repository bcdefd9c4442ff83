//! Judging figures that come from sampling.

use std::cell::RefCell;
use std::collections::BTreeMap;

thread_local! {
    /// How far off each figure that `near` has seen was, in tolerances.
    static ERRORS: RefCell<Vec<(String, f64)>> = RefCell::default();
}

/// An error unless `found` is within `tolerance` of `expected`.
pub fn near(what: &str, found: f64, expected: f64, tolerance: f64) -> Result<(), String> {
    ERRORS.with_borrow_mut(|errors| errors.push((what.to_owned(), (found - expected) / tolerance)));
    let is_near = (found - expected).abs() <= tolerance;
    is_near.then_some(()).ok_or_else(|| format!("{what} is {found}, not within {tolerance} of {expected}"))
}

/// Runs `measure` for a number of seconds, and for longer while the answer is not clear.
///
/// No run is forgotten, so more runs are not more chances. The latest must pass, and each figure
/// that it gives to [`near`] must also pass on average over all runs, weighted by their lengths.
/// The first run is the likeliest to pass by luck, so alone it must pass with room to spare.
#[track_caller]
pub fn for_longer_if_noisy(seconds: f64, mut measure: impl FnMut(f64) -> Result<(), String>) {
    let (mut pooled, mut failures) = (BTreeMap::<String, (f64, f64)>::new(), Vec::new());
    for (length, allowed) in [(1.0, 0.7), (3.0, 1.0), (9.0, 1.0)] {
        ERRORS.take();
        let outcome = measure(seconds * length);
        for (what, error) in ERRORS.take().into_iter().filter(|(_, error)| error.is_finite()) {
            let (sum, weight) = pooled.entry(what).or_default();
            (*sum, *weight) = (*sum + error * length, *weight + length);
        }
        let mut means = pooled.iter().map(|(what, (sum, weight))| (what, sum / weight));
        failures.push(match (outcome, means.find(|(_, mean)| mean.abs() > allowed)) {
            (Ok(()), None) => return,
            (Ok(()), Some((what, mean))) => format!("so far, {what} is off by {mean:.2} of its tolerance"),
            (Err(error), _) => error,
        });
    }
    panic!("three runs, each longer than the last: {failures:#?}");
}

#[test]
fn noise_is_averaged_away_and_luck_is_not() {
    let passes = |shares: [f64; 3]| {
        let mut shares = shares.into_iter();
        let judge = move || for_longer_if_noisy(1.0, |_| near("share", shares.next().unwrap(), 50.0, 5.0));
        std::panic::catch_unwind(judge).is_ok()
    };
    assert!(passes([57.0, 49.0, 0.0]) && passes([54.0, 54.0, 0.0]) && passes([80.0, 51.0, 50.0]));
    assert!(!passes([54.9, 58.0, 58.0]) && !passes([60.0, 54.0, 58.0]) && !passes([70.0, 70.0, 50.0]));
}
