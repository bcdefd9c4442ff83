//! A diagnosis in a file. It is a snapshot without state, with the screen and the watch's fields added, so that
//! every reader of snapshots opens it. A page has that snapshot inside it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::escape;
use super::html::keepers::KeepersGraph;
use crate::analyze::diagnosis::Diagnosis;
use crate::model::OwnCode;
use crate::model::snapshot::{Header, Snapshot};

/// The field that has the lines which the command printed.
const SCREEN: &str = "screen";
/// In a page, the snapshot lies between these two tags.
const DATA: [&str; 2] = ["<script id=\"diagnosis\" type=\"application/json\">", "</script>"];

impl Diagnosis {
    pub(crate) fn to_snapshot(&self, header: Header, own: &OwnCode) -> Snapshot {
        let notes = self.notes.iter().map(|note| format!("note: {note}"));
        let screen = self.describe(&header, own).into_iter().chain(notes).collect();
        let watched = self.watched_as_json(own).as_object().cloned().unwrap_or_default();
        let added = watched.into_iter().chain([(SCREEN.to_owned(), screen)]).collect();
        let (findings, seen) = (self.findings.clone(), self.latest.clone());
        Snapshot { header, state: BTreeMap::new(), errors: BTreeMap::new(), findings, seen, added }
    }
}

impl Snapshot {
    /// For a stored diagnosis, what the command printed.
    pub(crate) fn screen(&self) -> Option<Vec<String>> {
        serde_json::from_value(self.added.get(SCREEN)?.clone()).ok()
    }

    /// Where and when it was taken, after the word `kind`.
    pub(crate) fn origin(&self, kind: &str) -> String {
        let Header { service, pid, hostname, time, .. } = &self.header;
        let host = hostname.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        format!("{kind} of {service} (pid {pid}{host}) at {time}")
    }

    /// A stored diagnosis or a snapshot as one page that needs nothing else, and runs no script.
    pub(crate) fn write_page(&self, own: &OwnCode, out: &mut dyn Write) -> io::Result<()> {
        let text = |lines: &[String]| String::from_iter(lines.iter().map(|line| escape(line) + "\n"));
        let part = |title: &str, blocks: Vec<Vec<String>>| match blocks.is_empty() {
            true => String::new(),
            false => format!(
                "<section><details><summary>{title}</summary><pre>{}</pre></details></section>\n",
                text(&blocks.join(&String::new()))
            ),
        };
        let (kind, summary) = match self.screen() {
            Some(screen) => ("Diagnosis", self.without_findings(&screen)),
            None => ("Snapshot", self.describe_briefly(own)),
        };
        write!(
            out,
            include_str!("html/diagnosis.html"),
            title = escape(&self.origin(kind)),
            style = include_str!("html/base.css"),
            findings = super::html::findings(&self.findings),
            keepers = KeepersGraph::of(&self.seen).map(|graph| graph.to_html()).unwrap_or_default(),
            screen = text(&summary),
            tasks = part(
                "Every task",
                self.seen.tasks.iter().flat_map(|tasks| tasks.describe(own, false)).collect()
            ),
            threads = part("Every thread", self.describe_threads(own, false)),
        )?;
        let mut json = Vec::new();
        self.write(&mut json)?;
        // In JSON, `<` stands only inside strings, where its escape means the same.
        writeln!(out, "{}{}{}", DATA[0], String::from_utf8_lossy(&json).replace('<', "\\u003c"), DATA[1])
    }

    /// The lines of a diagnosis that a page's list of findings does not repeat. On the screen, the findings' evidence
    /// follows the first empty line.
    fn without_findings(&self, screen: &[String]) -> Vec<String> {
        let headlines = Vec::from_iter(self.findings.iter().map(|it| it.headline()));
        let seen = screen.iter().take_while(|line| !line.is_empty()).filter(|line| !headlines.contains(line));
        let notes =
            screen.iter().skip_while(|line| !line.is_empty()).filter(|line| line.starts_with("note: "));
        seen.chain(notes).cloned().collect()
    }

    /// A snapshot's text without the parts that have their own place on a page.
    fn describe_briefly(&self, own: &OwnCode) -> Vec<String> {
        let tasks = self.seen.tasks.iter().flat_map(|tasks| tasks.describe(own, false));
        let findings = self.findings.iter().map(|it| it.lines());
        let elsewhere = Vec::from_iter(findings.chain(tasks).chain(self.describe_threads(own, false)));
        let mut blocks = self.describe(own, false);
        blocks.retain(|block| !elsewhere.contains(block));
        blocks.join(&String::new())
    }
}

/// The snapshot in such a page.
pub(crate) fn json_in_page(page: &str) -> Option<&str> {
    Some(page.split_once(DATA[0])?.1.split_once(DATA[1])?.0)
}
