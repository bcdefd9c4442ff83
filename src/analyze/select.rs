//! Narrowing a profile to some functions, taking others out, and telling lines apart.

use super::own::place;
use crate::model::profile::{Function, Line, Location, Profile, ProfileBuilder};

impl Profile {
    /// For each function, whether its name or its file holds one of `texts`.
    fn matching(&self, texts: &[String]) -> Vec<bool> {
        let matches = |function: &Function| {
            texts.iter().any(|text| function.name.contains(text) || function.file.contains(text))
        };
        self.functions.iter().map(matches).collect()
    }

    /// Whether some function's name or file holds `text`.
    pub(crate) fn mentions(&self, text: &String) -> bool {
        self.matching(std::slice::from_ref(text)).contains(&true)
    }

    /// Keeps the samples that have a matching function anywhere in their stacks.
    pub(crate) fn focus(&mut self, texts: &[String]) {
        let (matching, mut samples) = (self.matching(texts), std::mem::take(&mut self.samples));
        samples.retain(|sample| self.functions_of(sample).any(|function| matching[function]));
        self.samples = samples;
    }

    /// Takes matching functions out of the stacks, so that their callers are charged. The total stays.
    pub(crate) fn hide(&mut self, texts: &[String]) {
        let matching = self.matching(texts);
        let hidden = Line { function: self.functions.len() as u32, line: 0 };
        self.functions.push(Function { name: "[hidden]".to_owned(), file: String::new() });
        for location in &mut self.locations {
            location.lines.retain(|line| !matching[line.function as usize]);
        }
        let nothing_left = self.locations.len() as u32;
        self.locations.push(Location { mapping: None, address: 0, lines: vec![hidden] });
        for sample in &mut self.samples {
            sample.stack.retain(|location| !self.locations[*location as usize].lines.is_empty());
            if sample.stack.is_empty() {
                sample.stack.push(nothing_left);
            }
        }
        // No sample uses these any more, but a location always has a line.
        let emptied = self.locations.iter_mut().filter(|location| location.lines.is_empty());
        emptied.for_each(|location| location.lines.push(hidden));
    }

    /// Makes a function of each line: `shop::charge at src/pay.rs:4`.
    pub(crate) fn split_lines(&mut self) {
        let mut builder = ProfileBuilder::default();
        for line in self.locations.iter_mut().flat_map(|location| &mut location.lines) {
            let Function { name, file } = &self.functions[line.function as usize];
            let name = if line.line == 0 { name.clone() } else { place(name, file, line.line) };
            line.function = builder.function(Function { name, file: file.clone() });
        }
        self.functions = builder.finish(Profile::default()).functions;
    }
}
