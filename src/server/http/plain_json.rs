//! A quick way through the JSON that pages come as: objects, arrays, whole numbers, and strings with
//! no escapes, each of which ends at the next quote. Anything else is an error here, and is left to
//! `serde_json`, which also words the refusals.

use serde::de::{self, DeserializeSeed, Visitor};

#[derive(Debug, thiserror::Error)]
#[error("not plain JSON")]
pub struct NotPlain;

impl de::Error for NotPlain {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

/// No request is nested deeper.
const MAX_DEPTH: u8 = 4;

pub fn parse<'a, T: de::Deserialize<'a>>(text: &'a str) -> Result<T, NotPlain> {
    if memchr::memchr(b'\\', text.as_bytes()).is_some() {
        return Err(NotPlain);
    }
    let reader = &mut Reader { text, at: 0, depth: 0 };
    let value = T::deserialize(&mut *reader)?;
    reader.peek().map_or(Ok(value), |_| Err(NotPlain))
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: u8,
}

impl<'a> Reader<'a> {
    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), NotPlain> {
        let is_next = self.peek() == Some(byte);
        self.at += 1;
        is_next.then_some(()).ok_or(NotPlain)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<&'a str, NotPlain> {
        self.expect(b'"')?;
        let length = memchr::memchr(b'"', &self.text.as_bytes()[self.at..]).ok_or(NotPlain)?;
        let string = &self.text[self.at..self.at + length];
        self.at += length + 1;
        Ok(string)
    }

    fn number(&mut self) -> Result<u64, NotPlain> {
        let rest = &self.text[self.at..];
        let digits = &rest[..rest.bytes().take_while(u8::is_ascii_digit).count()];
        self.at += digits.len();
        digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0')).ok_or(NotPlain)
    }

    #[inline(always)]
    fn nested<T>(
        &mut self,
        end: u8,
        visit: impl FnOnce(Elements<'_, 'a>) -> Result<T, NotPlain>,
    ) -> Result<T, NotPlain> {
        if self.depth == MAX_DEPTH {
            return Err(NotPlain);
        }
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        let value = visit(Elements { reader: self, end, is_first: true })?;
        self.depth -= 1;
        self.expect(end).map(|()| value)
    }
}

impl<'a> de::Deserializer<'a> for &mut Reader<'a> {
    type Error = NotPlain;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, NotPlain> {
        match self.peek() {
            Some(b'"') => visitor.visit_borrowed_str(self.string()?),
            Some(b'[') => self.nested(b']', |elements| visitor.visit_seq(elements)),
            Some(b'{') => self.nested(b'}', |elements| visitor.visit_map(elements)),
            _ => visitor.visit_u64(self.number()?),
        }
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, NotPlain> {
        visitor.visit_borrowed_str(self.string()?)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, NotPlain> {
        if self.peek() == Some(b'n') && self.text[self.at..].starts_with("null") {
            self.at += "null".len();
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, NotPlain> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, NotPlain> {
        visitor.visit_enum(de::value::BorrowedStrDeserializer::new(self.string()?))
    }

    #[inline(always)]
    fn deserialize_identifier<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, NotPlain> {
        self.deserialize_str(visitor)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct ignored_any
    }
}

struct Elements<'r, 'a> {
    reader: &'r mut Reader<'a>,
    end: u8,
    is_first: bool,
}

impl<'a> de::SeqAccess<'a> for Elements<'_, 'a> {
    type Error = NotPlain;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, NotPlain> {
        if self.reader.peek() == Some(self.end) {
            return Ok(None);
        }
        if !std::mem::take(&mut self.is_first) {
            self.reader.expect(b',')?;
        }
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'a> de::MapAccess<'a> for Elements<'_, 'a> {
    type Error = NotPlain;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, NotPlain> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, NotPlain> {
        self.reader.expect(b':')?;
        seed.deserialize(&mut *self.reader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        actor: Option<String>,
        pairs: Vec<(String, String)>,
        items: Vec<Self>,
        position: Option<u64>,
    }

    #[test]
    fn agrees_with_serde_json_on_whatever_it_accepts() {
        let sample = r#" {"actor": "é", "pairs": [["a","b"], ["","c"]], "position": 10,
            "items":[{"actor":null,"pairs":[],"items":[]}]} "#
            .replace('\n', "");
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..30_000 {
            let mut body: Vec<_> = sample.chars().collect();
            let at = random.usize(..body.len());
            let end = body.len().min(at + random.usize(..12).saturating_sub(6));
            body.splice(
                at..end,
                random
                    .choice("\"\\,[]{} :é0n-.".chars().collect::<Vec<_>>())
                    .filter(|_| random.bool()),
            );
            let body = String::from_iter(body);
            if let Ok(parsed) = parse::<Sample>(&body) {
                assert_eq!(Some(parsed), serde_json::from_str(&body).ok(), "{body}");
                accepted += 1;
            }
        }
        assert!(accepted > 5000);
    }
}
