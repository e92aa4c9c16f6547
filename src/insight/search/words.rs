//! From text to the terms that it is found by. Letters are folded as ICU does for a search, a word is
//! found by its start or its English stem, and an emoji is a word. Scripts that are written without
//! spaces, or that glue particles on, go by pairs of letters.

use std::sync::LazyLock;

use icu_collator::{
    Collator, CollatorBorrowed,
    options::{CollatorOptions, Strength},
};
use icu_properties::{
    CodePointSetData,
    props::{EmojiModifier, ExtendedPictographic, RegionalIndicator},
};
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

use crate::filter;

/// In letters. A shorter query must be a whole word, and a longer one is cut.
const SHORTEST_START: usize = 3;
const LONGEST_START: usize = 24;
const APOSTROPHES: [char; 3] = ['\'', '’', 'ʼ'];

static COLLATOR: LazyLock<CollatorBorrowed> = LazyLock::new(|| {
    let mut options = CollatorOptions::default();
    options.strength = Some(Strength::Primary);
    Collator::try_new(Default::default(), options).expect("its data is compiled in")
});
static ASCII_WEIGHTS: LazyLock<Vec<Vec<u8>>> =
    LazyLock::new(|| (0..128u8).map(|letter| weight(letter.into())).collect());

/// Thai and Lao, Hangul, kana and Han.
fn goes_by_pairs(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{1100}'..='\u{11ff}' | '\u{3005}' | '\u{3041}'..='\u{30fa}' | '\u{30fc}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}')
}

/// What is left of a letter without its case, width and accents: the same for l and ł, or for ss and ß.
fn weight(letter: char) -> Vec<u8> {
    let mut key = Vec::new();
    let Ok(()) = COLLATOR.write_sort_key_to(letter.encode_utf8(&mut [0; 4]), &mut key);
    key
}

/// The word folded, and where each of its letters ends.
fn folded(word: &str) -> (Vec<u8>, Vec<usize>) {
    let (mut key, mut ends) = (Vec::with_capacity(word.len()), Vec::with_capacity(word.len()));
    for letter in word.chars().take(LONGEST_START) {
        match ASCII_WEIGHTS.get(letter as usize) {
            Some(known) => key.extend(known),
            None => key.extend(weight(letter)),
        }
        ends.push(key.len());
    }
    (key, ends)
}

fn add_word(word: &str, is_query: bool, add: &mut impl FnMut(&[u8])) {
    // The stemmer knows only plain letters. Those that are left over have no English ending.
    let is_accent = |mark: &char| ('\u{300}'..='\u{36f}').contains(mark);
    let plain = if word.is_ascii() {
        word.to_ascii_lowercase()
    } else {
        word.to_lowercase().nfd().filter(|mark| !is_accent(mark)).collect()
    };
    let stem = Stemmer::create(Algorithm::English).stem(&plain);
    // A stem may end otherwise than its word: "parody" and "parodies" are both "parodi".
    let shared = stem.chars().zip(plain.chars()).take_while(|(a, b)| a == b).count();
    let (key, ends) = folded(&plain);
    match is_query {
        true if shared >= SHORTEST_START => add(&key[..ends[shared.min(ends.len()) - 1]]),
        true => add(&folded(&stem).0),
        false => {
            add(&folded(&stem).0);
            // By bytes, since one letter may fold to two.
            let shortest = ends.get(SHORTEST_START - 1).map_or(key.len(), |&end| end);
            (shortest..=key.len()).for_each(|end| add(&key[..end]));
        }
    }
}

/// The parts of a word such as CryptoScams, but for the first.
fn later_humps(word: &str) -> impl Iterator<Item = &str> {
    let letters = word.char_indices().skip(1).zip(word.chars());
    letters
        .filter(|((_, letter), before)| letter.is_uppercase() && before.is_lowercase())
        .take(8)
        .map(|((at, _), _)| &word[at..])
}

fn is_emoji(letter: char) -> bool {
    CodePointSetData::new::<ExtendedPictographic>().contains(letter)
        || CodePointSetData::new::<RegionalIndicator>().contains(letter)
}

/// The sorted hashes of a text's terms. What is indexed has its single letters too, for a query of one.
pub fn terms(text: &str, is_query: bool, seed: u64) -> Vec<u64> {
    let (text, mut terms) =
        (if text.is_ascii() { text.to_owned() } else { text.nfkc().collect() }, Vec::new());
    let mut add = |term: &[u8]| terms.push(filter::hash(term, seed));
    for emoji in text
        .graphemes(true)
        .take_while(|_| !text.is_ascii())
        .filter(|cluster| cluster.starts_with(is_emoji))
    {
        let is_shade = |letter| {
            letter == '\u{fe0f}' || CodePointSetData::new::<EmojiModifier>().contains(letter)
        };
        add(emoji.replace(is_shade, "").as_bytes());
    }
    let mut rest = &text[..];
    while let Some(first) = rest.chars().next() {
        let end =
            rest.find(|letter| goes_by_pairs(letter) != goes_by_pairs(first)).unwrap_or(rest.len());
        let run;
        (run, rest) = rest.split_at(end);
        if !goes_by_pairs(first) {
            // So that the parts of a handle, and what follows a French article, are words too.
            let words = run
                .unicode_words()
                .flat_map(|word| word.split(['.', '_', ':']))
                .flat_map(|word| word.split(APOSTROPHES));
            // People leave out the apostrophe of "don't".
            for word in run.unicode_words().filter(|word| !is_query && word.contains(APOSTROPHES)) {
                add_word(&word.replace(APOSTROPHES, ""), false, &mut add);
            }
            for word in words.filter(|word| !word.is_empty()) {
                add_word(word, is_query, &mut add);
                later_humps(word)
                    .filter(|_| !is_query)
                    .for_each(|hump| add_word(hump, false, &mut add));
            }
            continue;
        }
        let starts: Vec<_> = run.char_indices().map(|(at, _)| at).chain([run.len()]).collect();
        starts.windows(3).for_each(|pair| add(&run.as_bytes()[pair[0]..pair[2]]));
        if !is_query || starts.len() == 2 {
            starts.windows(2).for_each(|single| add(&run.as_bytes()[single[0]..single[1]]));
        }
    }
    terms.sort_unstable();
    terms.dedup();
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_as_people_type_it() {
        let finds = |query, name| {
            let (wanted, held) = (terms(query, true, 1), terms(name, false, 1));
            !wanted.is_empty() && wanted.iter().all(|term| held.contains(term))
        };
        for (query, name) in [
            ("falszywe", "Fałszywe konta"),
            ("fałszywe", "FALSZYWE"),
            ("arnaque", "Comptes d'arnaque"),
            ("arnaque", "d’arnaque"),
            ("dont", "Don’t follow"),
            ("don't", "Don’t follow"),
            ("Node.js spammers", "Spammers (Node.js)"),
            ("AI/ML", "AI / ML hype"),
            ("🤖", "🤖"),
            ("🤖", "bots🤖🤖"),
            ("👍", "👍🏽"),
            ("☠", "☠️"),
            ("🇺🇦", "🇺🇦 friends"),
            ("crypto", "#CryptoScams"),
            ("scam", "#CryptoScams"),
            ("imperson", "Impersonators"),
            ("parodies", "Parody accounts"),
            ("strasse", "Straße"),
            ("soren", "Søren"),
            ("dong", "Đông"),
            ("oeuvre", "Œuvres"),
            ("сво", "СВОЛОЧИ"),
            ("ai", "AI slop"),
            ("كتب", "كَتَبَ"),
        ] {
            assert!(finds(query, name), "{query} in {name}");
        }
        for (query, name) in [
            ("rypto", "Crypto"),
            ("ai", "Airlines"),
            ("🤖", "👻"),
            ("🇺🇦", "🇦🇺"),
            ("spam", "Spa days"),
        ] {
            assert!(!finds(query, name), "{query} in {name}");
        }
    }
}
