//! The HTML report: one file that needs nothing else. Its script draws from the [`data`] in it.

mod data;
#[cfg(any(feature = "cli", feature = "http"))]
pub(crate) mod keepers;

use std::io::{self, Write};

use super::{About, escape};
use crate::model::Finding;
use crate::model::finding::ChainStep;
use crate::model::profile::Profile;

/// One module, in this order. Each file begins by saying what it does.
const SCRIPT: [&str; 16] = [
    include_str!("text.js"),
    include_str!("tree.js"),
    include_str!("data.js"),
    include_str!("folding.js"),
    include_str!("view.js"),
    include_str!("selection.js"),
    include_str!("search.js"),
    include_str!("boxes.js"),
    include_str!("flame.js"),
    include_str!("table.js"),
    include_str!("details.js"),
    include_str!("labels.js"),
    include_str!("timeline.js"),
    include_str!("range.js"),
    include_str!("main.js"),
    "</script>\n</body>\n</html>\n",
];

pub(super) fn write(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let facts = about
        .facts
        .iter()
        .map(|(name, value)| format!("<div><dt>{}</dt><dd>{}</dd></div>\n", escape(name), escape(value)));
    let notes = profile
        .notes_for_readers()
        .into_iter()
        .map(|note| format!("<li>{}</li>\n", escape(&note.to_string())));
    write!(
        out,
        include_str!("report.html"),
        title = escape(&about.title),
        findings = findings(&profile.findings),
        facts = facts.collect::<String>(),
        notes = notes.collect::<String>(),
        hottest = profile.hottest(&about.own, 5).iter().map(|line| escape(line) + "\n").collect::<String>(),
        style = concat!(include_str!("base.css"), include_str!("report.css")),
    )?;
    out.write_all(br#"<script id="data" type="application/json">"#)?;
    data::write(profile, &about.own, out)?;
    out.write_all(b"</script>\n<script type=\"module\">\n")?;
    SCRIPT.iter().try_for_each(|part| out.write_all(part.as_bytes()))
}

/// The items of a list. They need no script. The HTTP server's page builds the same from JSON.
pub(super) fn findings(findings: &[Finding]) -> String {
    let item = |finding: &Finding| {
        let finding = finding.in_words();
        let evidence = String::from_iter(finding.evidence.iter().map(|line| escape(line) + "\n"));
        format!(
            "<li><details><summary><code>{}</code> {}</summary><pre>{evidence}</pre></details>{}<p>{}</p></li>\n",
            escape(&finding.code),
            escape(&finding.summary),
            chain(&finding.chain),
            escape(&finding.advice)
        )
    };
    findings.iter().map(item).collect()
}

/// A row of boxes for each level. `base.css` draws the arrows between the rows.
fn chain(steps: &[ChainStep]) -> String {
    let step = |ChainStep { who, what, place, .. }: &ChainStep| {
        format!("<div><b>{}</b> {} <samp>{}</samp></div>", escape(who), escape(what), escape(place))
    };
    let level = |steps: &[ChainStep]| format!("<div>{}</div>", String::from_iter(steps.iter().map(step)));
    let levels = String::from_iter(steps.chunk_by(|one, other| one.level == other.level).map(level));
    if levels.is_empty() { levels } else { format!("<figure class=\"chain\">{levels}</figure>") }
}
