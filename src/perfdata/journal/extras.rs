//! Optional fields, which follow an entry's fixed ones.
//!
//! Each is a tag, a length and a value. A reader skips the tags that it does not know, and the
//! first release skips them all. So a field can be added to any entry without a new version.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;

/// Names an optional field of one kind of entry, and gives its type. A tag is never used again for
/// another field.
pub struct Tag<T>(u8, PhantomData<T>);

impl<T> Tag<T> {
    pub const fn new(number: u8) -> Self {
        Self(number, PhantomData)
    }
}

/// The optional fields of an entry that is being written.
#[derive(Default)]
pub struct Extras(Vec<u8>);

impl Extras {
    pub fn with<T: Serialize>(mut self, tag: Tag<T>, value: Option<T>) -> Self {
        if let Some(value) = value {
            // Writing to memory fails only for types that are not used here.
            let bytes = postcard::to_stdvec(&value).unwrap_or_default();
            self.0.extend(postcard::to_stdvec(&(tag.0, bytes)).unwrap_or_default());
        }
        self
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The optional fields of an entry that is being read.
#[derive(Clone, Copy)]
pub struct Found<'a>(&'a [u8]);

/// An entry's fixed fields, and what follows them.
pub fn split<T: DeserializeOwned>(body: &[u8]) -> postcard::Result<(T, Found<'_>)> {
    postcard::take_from_bytes(body).map(|(fixed, rest)| (fixed, Found(rest)))
}

impl Found<'_> {
    pub fn get<T: DeserializeOwned>(self, tag: Tag<T>) -> postcard::Result<Option<T>> {
        let mut rest = self.0;
        // Bytes that are no field are skipped like one that is not known.
        while let Ok(((number, bytes), after)) = postcard::take_from_bytes::<(u8, &[u8])>(rest) {
            if number == tag.0 {
                return postcard::from_bytes(bytes).map(Some);
            }
            rest = after;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_field_is_found_among_any_that_the_reader_does_not_know(
            fixed: (u64, String), known: Option<Vec<u32>>, before: Option<String>, after: Option<i64>,
        ) {
            let extras = Extras::default()
                .with(Tag::new(200), before)
                .with(Tag::new(1), known.clone())
                .with(Tag::new(7), after);
            let body = [&postcard::to_stdvec(&fixed).unwrap(), extras.bytes()].concat();
            let (read, found) = split::<(u64, String)>(&body).unwrap();
            prop_assert_eq!((read, found.get(Tag::new(1)).unwrap()), (fixed, known));
        }
    }
}
