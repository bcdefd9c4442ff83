//! No dump uses up its host's CPU quota.

use super::*;

#[test]
#[ignore = "needs root and a cpu cgroup to write to"]
fn a_dump_of_an_idle_service_keeps_within_the_quota_and_is_no_finding() {
    let quota = ["cpu.cfs_quota_us", "cpu.max"];
    let mut service = Limited::start(crowded("heap", 512), Cgroup::new("cpu", quota, 10_000_000));
    fs::write(service.file(quota), "10000").unwrap();
    let figures =
        |service: &Limited| ["nr_periods", "nr_throttled"].map(|key| service.figure(["cpu.stat"; 2], key));
    let (before, snapshot, after) = (figures(&service), service.child.snapshot(), figures(&service));
    assert_eq!((&snapshot["tasks"]["total"], &snapshot["tasks"]["complete"]), (&10.into(), &true.into()));
    // Without pacing, every period but the last is throttled. A single call can outlast a period's 10 ms.
    let (periods, throttled) = (after[0] - before[0], after[1] - before[1]);
    assert!(periods >= 5 && throttled * 5 < periods, "{throttled} of {periods} periods were throttled");
    let second = service.child.snapshot();
    assert!(!second["findings"].to_string().contains("cpu-throttled"), "{}", second["findings"]);
    assert!(second["process"]["throttling"]["own_cpu_seconds"].as_f64().unwrap() > 0.0);
}
