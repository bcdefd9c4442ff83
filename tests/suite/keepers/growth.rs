//! `diagnose` leads with what grows, and is quiet on what only looks like a leak.

use super::*;

/// They mostly wait, so they can share the ten seconds.
fn diagnoses<const N: usize>(cases: [(&str, &[&str]); N], options: &[&str], check: fn(&str, &[&str])) {
    // This takes the test's turn, in which its threads then run.
    drop(keepers(""));
    std::thread::scope(|scope| {
        for (name, parts) in cases {
            scope.spawn(move || {
                let child = keepers(name).start();
                check(&ok(&[&["diagnose", &child.pid().to_string()], options].concat()), parts);
            });
        }
    });
}

/// `parts` are those of the first line after the title, and then of any.
fn leads_with(text: &str, parts: &[&str]) {
    assert!(text.lines().nth(1).unwrap().starts_with(parts[0]), "no {:?} at the top of\n{text}", parts[0]);
    assert_has(text, parts);
    assert_eq!(text.lines().filter(|line| line.starts_with("memory-")).count(), 1, "{text}");
}

#[test]
fn the_keeper_that_grows_is_named_with_who_allocated_its_contents() {
    let by = "most of the gain was allocated by keepers::growing::decode at";
    diagnoses(
        [
            (
                "map",
                &[
                    "memory-retained: App.pending (Mutex<HashMap<u64, Reply>>) keeps about",
                    "reached from the ",
                    by,
                ],
            ),
            (
                "nested",
                &[
                    "memory-retained: App.sessions",
                    "in 8 items",
                    "most of it is in Session.log (Vec<Reply>)",
                    by,
                ],
            ),
            (
                "queue",
                &[
                    "memory-retained: queue in keepers::growing::consume_slowly (UnboundedReceiver<Reply>)",
                    by,
                ],
            ),
            (
                "unreaped",
                &[
                    "memory-retained: jobs in keepers::growing::serve (JoinSet<Reply>)",
                    "finished tasks that nobody",
                ],
            ),
            ("slices", &["memory-retained: App.ids", "buffers that small slices pin", by]),
        ],
        &[],
        leads_with,
    );
}

#[test]
fn what_grows_without_a_keeper_is_told_apart() {
    diagnoses(
        [
            (
                "cycle",
                &[
                    "memory-unreachable: ",
                    "live in Rust's heap",
                    "mostly allocated by keepers::growing::decode at",
                ],
            ),
            (
                "in-c",
                &[
                    "memory-outside-heap: ",
                    "in use by C code",
                    "mostly allocated by keepers::growing::compress_in_c at",
                ],
            ),
            ("mapped", &["memory-outside-heap: ", "mapped directly"]),
        ],
        &[],
        leads_with,
    );
}

#[test]
fn without_types_the_growth_is_said_of_the_function_that_allocated_it() {
    let child = Host::new("keepers").args(["map"]).start();
    let text = ok(&["diagnose", &child.pid().to_string()]);
    assert_has(
        &text,
        &["\ngrowing: the memory allocated by keepers::growing::", " grew by about ", ", to about "],
    );
    assert!(!text.contains("\nmemory-"), "{text}");
}

#[test]
fn from_outside_the_same_is_found_without_the_allocator() {
    let cases =
        [("map", &["memory-retained: App.pending"][..]), ("cycle", &["memory-unreachable: ", "C code's"])];
    diagnoses(cases, &["--outside"], leads_with);
}

#[test]
fn a_steady_cache_a_warming_one_and_a_flushed_buffer_are_rows_and_no_findings() {
    diagnoses(
        [
            ("steady", &["who keeps the heap's", "App.pending (Mutex<HashMap<u64, Reply>>): 10,00"]),
            ("warming", &["growing: App.recent", "it has a limit"]),
            ("flushed", &["App.batch"]),
        ],
        &[],
        |text, parts| {
            assert_has(text, parts);
            assert!(
                !text.contains("\nmemory-")
                    && !text.contains("allocator-retains")
                    && !text.contains("growing: App.pending"),
                "{text}"
            );
        },
    );
}
