//! A profile, read from its folded stacks.

use serde_json::Value;

#[derive(Debug)]
pub struct Stacks {
    /// The frames from the root on, with `;` between them, and the value.
    pub lines: Vec<(String, f64)>,
    /// The dump as the child described it, or its `.meta.json`.
    pub dump: Value,
}

/// Whether a stack is cut anywhere but in the C library's start files. Every program runs these as it starts and
/// ends, and they have no unwind tables, so a sample that falls in them is rightly marked as cut.
pub fn is_wrongly_cut(stack: &str) -> bool {
    const START_FILES: [&str; 6] = [
        "_init",
        "_fini",
        "frame_dummy",
        "register_tm_clones",
        "deregister_tm_clones",
        "__do_global_dtors_aux",
    ];
    let mut from_cut = stack.split(';').skip_while(|frame| *frame != "[truncated]");
    from_cut.next().is_some() && !from_cut.next().is_some_and(|frame| START_FILES.contains(&frame))
}

impl Stacks {
    #[track_caller]
    pub fn of(dump: Value) -> Self {
        Self::read(&Self::file_of(&dump, ".folded"), dump)
    }

    #[track_caller]
    pub fn file_of(dump: &Value, ending: &str) -> String {
        let files = dump["files"].as_array().unwrap_or_else(|| panic!("{dump}"));
        files
            .iter()
            .map(|file| file.as_str().unwrap())
            .find(|file| file.ends_with(ending))
            .unwrap()
            .to_owned()
    }

    pub fn read(path: &str, dump: Value) -> Self {
        let text = std::fs::read_to_string(path).unwrap();
        let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        Self { lines: lines.map(|(stack, value)| (stack.to_owned(), value.parse().unwrap())).collect(), dump }
    }

    pub fn sum(&self, wanted: impl Fn(&str) -> bool) -> f64 {
        self.lines.iter().filter(|(stack, _)| wanted(stack)).map(|(_, value)| value).sum()
    }

    pub fn total(&self) -> f64 {
        self.sum(|_| true)
    }

    /// The sum of the stacks that hold `name`.
    pub fn under(&self, name: &str) -> f64 {
        self.sum(|stack| stack.contains(name))
    }

    pub fn percent(&self, name: &str) -> f64 {
        100.0 * self.under(name) / self.total()
    }

    pub fn message(&self) -> &str {
        self.dump["message"].as_str().unwrap_or_default()
    }

    pub fn samples(&self) -> u64 {
        self.dump["samples"].as_u64().unwrap()
    }
}
