//! The function and line at which an `async` function or block waits.
//!
//! A coroutine's type has a variant for each await, with its line. Two things are known only to the
//! function that is its body, which is often in another unit: the type that an `{impl#3}` in its
//! path stands for, and the line that calls a macro such as `select!`.

use std::rc::Rc;

use gimli::Result;

use super::{DwarfTypes, index};
use crate::layouts::path::plain;
use crate::layouts::rustc;
use crate::model::Symbol;
use crate::symbols::demangle::demangle;
use crate::symbols::types::{Form, Reference, Source, TypeId, Variant};

pub(super) struct Body {
    /// The demangled name.
    function: String,
    /// For each await, the type that it awaits and its line.
    awaits: Vec<(TypeId, u32)>,
}

impl DwarfTypes<'_> {
    /// The place of the await that `variant` of this coroutine stands for.
    pub(super) fn place_of_await(&mut self, coroutine: TypeId, variant: &Variant) -> Symbol {
        let of_type = self.get(coroutine);
        let Form::Enum { variants, .. } = &of_type.form else {
            return Symbol::bare(plain(&of_type.name));
        };
        // The first variant is at the start of the function.
        let [start, own] = [variants.first().unwrap_or(variant), variant].map(|variant| {
            let place = self.file_and_line(variant.entry);
            self.reading.optional(place).unwrap_or_default()
        });
        let by_receiver = variants.first().and_then(|unstarted| self.method_name(&of_type.name, unstarted));
        let (is_in_macro, is_method) =
            (own.0 != start.0, rustc::inside_impl(&of_type.name).is_some() && by_receiver.is_none());
        let body = if is_in_macro || is_method { self.body(coroutine) } else { None };
        let awaited = self.get(variant.contents.of_type).member(rustc::AWAITED).map(|member| member.of_type);
        let called_at = body.as_ref().zip(awaited).filter(|_| is_in_macro).and_then(|(body, awaited)| {
            let awaited = self.get(awaited).full_name_hash;
            body.awaits
                .iter()
                .find(|(other, _)| self.get(*other).full_name_hash == awaited)
                .map(|(_, line)| *line)
        });
        let function = match body {
            Some(body) if is_method => plain(&body.function),
            _ => by_receiver.unwrap_or_else(|| plain(&of_type.name)),
        };
        // Without the line that calls the macro, the function's file is still the one to look in.
        let line = if is_in_macro { called_at } else { Some(own.1) };
        Symbol { function, line: line.filter(|line| *line > 0 && start.0.is_some()), file: start.0 }
    }

    /// The name of a method that takes `&self` or `&mut self`, which spares the search for its body.
    fn method_name(&mut self, path: &str, unstarted: &Variant) -> Option<String> {
        let inside = rustc::inside_impl(path)?;
        let receiver = self.get(unstarted.contents.of_type).member(rustc::RECEIVER)?.of_type;
        let receiver = self.get(receiver);
        let Form::Pointer(implementer) = receiver.form else { return None };
        let implementer = self.get(implementer);
        (receiver.name.starts_with('&') && implementer.name.contains("::"))
            .then(|| plain(&format!("{}::{inside}", implementer.name)))
    }

    fn file_and_line(&mut self, at: Reference) -> Result<(Option<String>, u32)> {
        let unit = self.catalog.unit(at.unit)?;
        let entry = unit.entry(at.offset)?;
        Ok((unit.file(entry.file)?, entry.line))
    }

    fn body(&mut self, coroutine: TypeId) -> Option<Rc<Body>> {
        if !self.bodies.contains_key(&coroutine) {
            let body = self.read_body(self.known.reference(coroutine));
            self.bodies.insert(coroutine, self.reading.optional(body).flatten().map(Rc::new));
        }
        self.bodies.get(&coroutine)?.clone()
    }

    fn read_body(&mut self, coroutine: Reference) -> Result<Option<Body>> {
        let unit = self.catalog.unit(coroutine.unit)?;
        let name = rustc::body_of(&unit.text(&unit.entry(coroutine.offset)?.common.name)?);
        let (name, path) = (index::hash(&name), |index: &index::Index| {
            Ok(Vec::from_iter(index.path_to(coroutine.offset)?.into_iter().map(str::to_owned)))
        });
        let path = self.catalog.indexed(coroutine.unit, |_, index| path(index))?;
        let path = Vec::from_iter(path.iter().map(String::as_str));
        let found = self.catalog.search(coroutine.unit, |unit, index| {
            let (Some(namespace), mut found) = (index.namespace(&path)?, None) else { return Ok(None) };
            unit.descend(namespace, &[gimli::DW_TAG_subprogram], |_, function| {
                if found.is_none() && index::hash(&unit.text(&function.common.name)?) == name {
                    found = Some((function.at, demangle(&unit.text(&function.common.linkage_name)?)));
                }
                Ok(false)
            })?;
            Ok(found.filter(|(_, function)| !function.is_empty()))
        })?;
        let Some((at, function)) = found else { return Ok(None) };
        self.lease.grow(size_of::<Body>() + function.len())?;
        let (unit, mut awaits) = (self.catalog.unit(at.unit)?, Vec::new());
        unit.descend(at.offset, &[gimli::DW_TAG_lexical_block, gimli::DW_TAG_variable], |_, entry| {
            if entry.tag == gimli::DW_TAG_variable && unit.text(&entry.common.name)? == rustc::AWAITED {
                awaits.extend(self.type_of(&entry)?.map(|awaited| (awaited, entry.line)));
            }
            Ok(true)
        })?;
        Ok(Some(Body { function, awaits }))
    }
}
