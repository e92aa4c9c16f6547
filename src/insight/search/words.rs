//! From text to the terms that it is found by: folded for case, width and accents, and stemmed as
//! English. Scripts that are written without spaces, or that glue particles on, go by pairs of letters.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

use crate::filter;

/// Thai and Lao, Hangul, kana and Han.
fn goes_by_pairs(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{1100}'..='\u{11ff}' | '\u{3005}' | '\u{3041}'..='\u{30fa}' | '\u{30fc}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}')
}

fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Only these marks: Japanese voicing and Indic vowels are not accents.
    let is_accent = |mark: &char| ('\u{300}'..='\u{36f}').contains(mark);
    // By way of capitals, so that ß is ss and both sigmas are one.
    let letters = text.nfkd().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    letters.filter(|mark| !is_accent(mark)).nfc().collect::<String>().replace('’', "'")
}

/// The sorted hashes of a text's terms. What is indexed has its single letters too, for a query of one.
pub fn terms(text: &str, is_query: bool, seed: u64) -> Vec<u64> {
    let (text, stemmer, mut terms) =
        (folded(text), Stemmer::create(Algorithm::English), Vec::new());
    let mut add = |term: &str| terms.push(filter::hash(term.as_bytes(), seed));
    let mut rest = &text[..];
    while let Some(first) = rest.chars().next() {
        let end =
            rest.find(|letter| goes_by_pairs(letter) != goes_by_pairs(first)).unwrap_or(rest.len());
        let run;
        (run, rest) = rest.split_at(end);
        if !goes_by_pairs(first) {
            // So that the parts of a handle or a hashtag are words too.
            let words = run
                .unicode_words()
                .flat_map(|word| word.split(['.', '_', ':']))
                .filter(|word| !word.is_empty());
            words.for_each(|word| add(&stemmer.stem(word)));
            continue;
        }
        let starts: Vec<_> = run.char_indices().map(|(at, _)| at).chain([run.len()]).collect();
        starts.windows(3).for_each(|pair| add(&run[pair[0]..pair[2]]));
        if !is_query || starts.len() == 2 {
            starts.windows(2).for_each(|single| add(&run[single[0]..single[1]]));
        }
    }
    terms.sort_unstable();
    terms.dedup();
    terms
}
