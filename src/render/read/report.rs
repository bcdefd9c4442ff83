//! What an HTML report tells a reader without JavaScript.

use std::io::Read;

/// The report's samples come after its text.
const HEAD_BYTES: u64 = 1 << 20;

/// The lines about the hottest functions, if this is one of our reports.
pub(crate) fn hottest_in_report(report: impl Read) -> Option<Vec<String>> {
    let mut head = Vec::new();
    report.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let head = String::from_utf8_lossy(&head);
    let (table, _) = head.split_once("<h2>Hottest functions</h2><pre>")?.1.split_once("</pre>")?;
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
    let table = entities.iter().fold(table.to_owned(), |text, (entity, sign)| text.replace(entity, sign));
    Some(table.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect())
}
