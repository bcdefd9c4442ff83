//! Any `Serialize` value as JSON, where `serde_json` alone would fail, lose data or overflow.
//!
//! A [`CheckingSerializer`] stands between the value and `serde_json`, at every level. It bounds the
//! depth, writes non-finite numbers as strings rather than `null`, and turns keys that JSON does not
//! allow into strings that hold their JSON.

use std::io::Write;

use serde::ser::{self, Error as _, Serialize, Serializer};

/// Common parsers stop at 128 levels, and the snapshot adds two.
const MAX_NESTING: u32 = 100;
/// Options and newtypes add no level to the JSON, but a cycle through them must end too.
const WRAPPERS_PER_LEVEL: u32 = 16;
/// What serde says of a path that is not UTF-8. It does not hand over the bytes.
const BAD_PATH: &str = "path contains invalid UTF-8 characters";

pub(crate) fn write_json<T: Serialize + ?Sized>(value: &T, out: impl Write) -> serde_json::Result<()> {
    serde_json::to_writer(out, &Checked { value, depth: 0, is_key: false })
}

struct Checked<'a, T: ?Sized> {
    value: &'a T,
    depth: u32,
    is_key: bool,
}

impl<T: Serialize + ?Sized> Serialize for Checked<'_, T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut inner = Some(serializer);
        match self.value.serialize(CheckingSerializer {
            inner: &mut inner,
            depth: self.depth,
            is_key: self.is_key,
        }) {
            Ok(done) => Ok(done),
            Err(error) => self.second_try(inner, error),
        }
    }
}

impl<T: Serialize + ?Sized> Checked<'_, T> {
    /// `inner` is still there if the value failed before anything was written.
    #[cold]
    fn second_try<S: Serializer>(&self, inner: Option<S>, error: S::Error) -> Result<S::Ok, S::Error> {
        match inner {
            Some(inner) if error.to_string() == BAD_PATH => inner.serialize_str("<path is not UTF-8>"),
            Some(inner) if self.is_key => {
                // Each level of keys within keys doubles the escapes, so few are allowed.
                let depth = self.depth + MAX_NESTING * WRAPPERS_PER_LEVEL / 8;
                let json = serde_json::to_string(&Checked { value: self.value, depth, is_key: false });
                inner.serialize_str(&json.map_err(S::Error::custom)?)
            }
            _ => Err(error),
        }
    }
}

struct CheckingSerializer<'a, S> {
    inner: &'a mut Option<S>,
    depth: u32,
    is_key: bool,
}

impl<S: Serializer> CheckingSerializer<'_, S> {
    #[inline]
    fn plain(self) -> Result<S, S::Error> {
        self.inner.take().ok_or_else(|| S::Error::custom("a value was serialized twice"))
    }

    /// The serializer for something that cannot be a key, and the depth inside `levels` more.
    #[inline]
    fn nested(self, levels: u32) -> Result<(S, u32), S::Error> {
        if self.is_key {
            return Err(S::Error::custom("not a plain key"));
        }
        let depth = self.deeper(levels * WRAPPERS_PER_LEVEL)?;
        Ok((self.plain()?, depth))
    }

    #[inline]
    fn deeper(&self, by: u32) -> Result<u32, S::Error> {
        Some(self.depth + by).filter(|depth| *depth < (MAX_NESTING + 1) * WRAPPERS_PER_LEVEL).ok_or_else(
            || {
                S::Error::custom(format_args!(
                    "nested more than {MAX_NESTING} levels deep; is there a cycle?"
                ))
            },
        )
    }

    /// An option or a newtype, which JSON shows as what it holds.
    #[inline]
    fn wrapper<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        value.serialize(CheckingSerializer { depth: self.deeper(1)?, ..self })
    }

    fn non_finite(self, number: f64) -> Result<S::Ok, S::Error> {
        self.plain()?.serialize_str(match number {
            f64::INFINITY => "Infinity",
            f64::NEG_INFINITY => "-Infinity",
            _ => "NaN",
        })
    }
}

macro_rules! plain {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.plain()?.$method($($argument),*)
        }
    )*};
}

macro_rules! compound {
    ($($method:ident($($argument:ident: $type:ty),*) -> $output:ident, $levels:literal;)*) => {$(
        type $output = Compound<S::$output>;

        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Self::$output, S::Error> {
            let (inner, depth) = self.nested($levels)?;
            Ok(Compound { inner: inner.$method($($argument),*)?, depth })
        }
    )*};
}

type StaticName = &'static str;

impl<S: Serializer> Serializer for CheckingSerializer<'_, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    plain! {
        serialize_bool(value: bool); serialize_char(value: char); serialize_str(value: &str);
        serialize_i8(value: i8); serialize_i16(value: i16); serialize_i32(value: i32);
        serialize_i64(value: i64); serialize_i128(value: i128);
        serialize_u8(value: u8); serialize_u16(value: u16); serialize_u32(value: u32);
        serialize_u64(value: u64); serialize_u128(value: u128);
        serialize_unit_variant(name: StaticName, index: u32, variant: StaticName);
    }

    compound! {
        serialize_seq(length: Option<usize>) -> SerializeSeq, 1;
        serialize_tuple(length: usize) -> SerializeTuple, 1;
        serialize_tuple_struct(name: StaticName, length: usize) -> SerializeTupleStruct, 1;
        serialize_tuple_variant(name: StaticName, index: u32, variant: StaticName, length: usize) -> SerializeTupleVariant, 2;
        serialize_map(length: Option<usize>) -> SerializeMap, 1;
        serialize_struct(name: StaticName, length: usize) -> SerializeStruct, 1;
        serialize_struct_variant(name: StaticName, index: u32, variant: StaticName, length: usize) -> SerializeStructVariant, 2;
    }

    #[inline]
    fn serialize_f32(self, number: f32) -> Result<S::Ok, S::Error> {
        if number.is_finite() { self.plain()?.serialize_f32(number) } else { self.non_finite(number.into()) }
    }

    #[inline]
    fn serialize_f64(self, number: f64) -> Result<S::Ok, S::Error> {
        if number.is_finite() { self.plain()?.serialize_f64(number) } else { self.non_finite(number) }
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<S::Ok, S::Error> {
        self.nested(1)?.0.serialize_bytes(bytes)
    }

    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.serialize_unit()
    }

    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        self.nested(0)?.0.serialize_unit()
    }

    fn serialize_unit_struct(self, _: StaticName) -> Result<S::Ok, S::Error> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.wrapper(value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: StaticName,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.wrapper(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: StaticName,
        index: u32,
        variant: StaticName,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let (inner, depth) = self.nested(1)?;
        inner.serialize_newtype_variant(name, index, variant, &Checked { value, depth, is_key: false })
    }

    fn collect_str<T: std::fmt::Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.plain()?.collect_str(value)
    }
}

struct Compound<C> {
    inner: C,
    depth: u32,
}

macro_rules! parts {
    ($($trait:ident { $($method:ident($($name:ident)?) $is_key:literal)* })*) => {$(
        impl<C: ser::$trait> ser::$trait for Compound<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $($name: StaticName,)? value: &T) -> Result<(), C::Error> {
                    self.inner.$method($($name,)? &Checked { value, depth: self.depth, is_key: $is_key })
                }
            )*

            #[inline]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.inner.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() false }
    SerializeTuple { serialize_element() false }
    SerializeTupleStruct { serialize_field() false }
    SerializeTupleVariant { serialize_field() false }
    SerializeMap { serialize_key() true serialize_value() false }
    SerializeStruct { serialize_field(name) false }
    SerializeStructVariant { serialize_field(name) false }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    fn text(value: impl Serialize) -> Result<String, String> {
        let mut out = Vec::new();
        write_json(&value, &mut out).map_err(|error| error.to_string())?;
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn every_key_becomes_a_string() {
        #[derive(serde::Serialize, PartialEq, Eq, PartialOrd, Ord)]
        enum Key {
            Unit,
            Holds(u8),
        }
        assert_eq!(text(BTreeMap::from([((1, "a"), 2)])).unwrap(), r#"{"[1,\"a\"]":2}"#);
        assert_eq!(
            text(BTreeMap::from([(None, 1), (Some(u128::MAX), 2)])).unwrap(),
            format!(r#"{{"null":1,"{}":2}}"#, u128::MAX)
        );
        assert_eq!(
            text(BTreeMap::from([(Key::Unit, 1), (Key::Holds(3), 2)])).unwrap(),
            r#"{"Unit":1,"{\"Holds\":3}":2}"#
        );
    }

    #[test]
    fn the_depth_limit_is_exact() {
        let nest = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
        assert!(text(nest(100)).is_ok());
        assert!(text(nest(101)).unwrap_err().contains("cycle"));
    }

    #[test]
    fn ordinary_values_come_out_as_from_serde_json() {
        fn value(random: &mut fastrand::Rng, depth: u32) -> Value {
            match random.u8(..if depth == 0 { 4 } else { 6 }) {
                0 => json!(random.i64(..)),
                1 => json!(random.f64()),
                2 => json!(String::from_iter((0..random.usize(..6)).map(|_| random.char('\0'..'ā')))),
                3 => json!(random.bool().then_some(true)),
                4 => (0..random.usize(..5)).map(|_| value(random, depth - 1)).collect(),
                _ => (0..random.usize(..5))
                    .map(|_| (random.char('\0'..'~').to_string(), value(random, depth - 1)))
                    .collect(),
            }
        }
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let value = value(&mut random, 4);
            let compact = text(&value).unwrap();
            assert_eq!(compact, value.to_string());
            let mut spread = Vec::new();
            crate::render::json_layout::write_section(compact.as_bytes(), &mut spread).unwrap();
            assert_eq!(
                serde_json::from_slice::<Value>(&spread).unwrap(),
                serde_json::from_str::<Value>(&compact).unwrap()
            );
        }
    }
}
