//! A program whose private names are those that another version of a library might have.

use super::Host;

impl Host {
    /// A copy in which each text, which must occur, is replaced by another of the same length.
    #[track_caller]
    pub fn with_bytes_replaced(self, texts: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) -> Self {
        let mut program = std::fs::read(&self.executable).unwrap();
        for (old, new) in texts.iter().map(|(old, new)| (old.as_ref(), new.as_ref())) {
            let places = Vec::from_iter(memchr::memmem::find_iter(&program, old));
            assert!(!places.is_empty(), "no {}", old.escape_ascii());
            places.into_iter().for_each(|at| program[at..at + old.len()].copy_from_slice(new));
        }
        std::fs::write(&self.executable, program).unwrap();
        Self::at(&self.executable)
    }
}
