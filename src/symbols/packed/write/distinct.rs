//! Which of a program's types are the same. DWARF describes a type again in every unit that uses it.
//!
//! Names do not settle that: two versions of a crate, or two macro calls in one module, have types of one name. So types
//! begin in classes by all that they say of themselves. A class is then split wherever its types link to different
//! classes, until none splits any more.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::symbols::types::{Form, Source, Type, TypeId};

/// The type's links to other types, each with its offset, in the order of the format.
pub(super) fn links_of(of_type: &Type) -> impl Iterator<Item = (TypeId, u64)> {
    let (members, inner) = match &of_type.form {
        Form::Struct(members) | Form::Union(members) => (&members[..], None),
        Form::Pointer(inner) | Form::Array(inner, _) => (&[][..], Some(*inner)),
        Form::Plain | Form::Enum { .. } => (&[][..], None),
    };
    let parts = members.iter().chain(of_type.variants().iter().map(|variant| &variant.contents));
    let others = inner.into_iter().chain(of_type.generics.iter().copied());
    parts.map(|part| (part.of_type, part.offset)).chain(others.map(|id| (id, 0)))
}

/// Reads all types that `roots` lead to. Returns the class of each, by its index.
pub(super) fn classes(source: &mut dyn Source, roots: Vec<TypeId>) -> Vec<u64> {
    let (mut classes, mut links, mut members) = (Vec::<u64>::new(), Vec::<TypeId>::new(), Vec::new());
    let mut unread = roots;
    while let Some(id) = unread.pop() {
        classes.resize(classes.len().max(id.index() + 1), 0);
        if classes[id.index()] == 0 {
            let (of_type, first) = (source.get(id), links.len());
            classes[id.index()] = own_hash(&of_type) | 1;
            links.extend(links_of(&of_type).map(|(link, _)| link));
            unread.extend(&links[first..]);
            members.push((id, first..links.len()));
        }
    }
    let mut count = 0;
    loop {
        let mut sizes = HashMap::<u64, u32>::default();
        members.iter().for_each(|(id, _)| *sizes.entry(classes[id.index()]).or_default() += 1);
        if std::mem::replace(&mut count, sizes.len()) == sizes.len() {
            return classes;
        }
        let mut finer = classes.clone();
        for (id, own_links) in members.iter().filter(|(id, _)| sizes[&classes[id.index()]] > 1) {
            let mut hasher = FixedState::default().build_hasher();
            let all = [*id].into_iter().chain(links[own_links.clone()].iter().copied());
            all.for_each(|id| hasher.write_u64(classes[id.index()]));
            finer[id.index()] = hasher.finish();
        }
        classes = finer;
    }
}

fn own_hash(of_type: &Type) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    (&of_type.name, of_type.full_name_hash, of_type.size, of_type.generics.len()).hash(&mut hasher);
    std::mem::discriminant(&of_type.form).hash(&mut hasher);
    match &of_type.form {
        Form::Struct(members) | Form::Union(members) => {
            members.iter().for_each(|member| (&member.name, member.offset).hash(&mut hasher));
        }
        Form::Enum { tag, variants } => {
            tag.hash(&mut hasher);
            variants.iter().for_each(|it| {
                (&it.contents.name, it.contents.offset, it.chosen_by, it.line).hash(&mut hasher)
            });
        }
        Form::Array(_, length) => length.hash(&mut hasher),
        Form::Plain | Form::Pointer(_) => {}
    }
    hasher.finish()
}
