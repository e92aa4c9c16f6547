//! CSV that a spreadsheet reads as it was meant. The commands and the page both write theirs here.

use serde_json::Value;

/// Excel reads UTF-8 only after this.
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub fn header(columns: &[impl AsRef<str>]) -> String {
    BYTE_ORDER_MARK.to_owned() + &line(columns.iter().map(|name| as_text(name.as_ref())))
}

/// Each row is an object with those columns.
pub fn rows(columns: &[impl AsRef<str>], rows: &[Value]) -> String {
    let cell = |column: &str, row: &Value| match &row[column] {
        Value::Null => String::new(),
        // These are meant to be read as times.
        Value::String(time)
            if ["time", "createdAt"].contains(&column)
                && time.parse::<crate::graph::Micros>().is_ok() =>
        {
            time.clone()
        }
        Value::String(text) => as_text(text),
        other => other.to_string(),
    };
    rows.iter().map(|row| line(columns.iter().map(|column| cell(column.as_ref(), row)))).collect()
}

fn line(cells: impl Iterator<Item = String>) -> String {
    let mut out = csv::Writer::from_writer(Vec::new());
    out.write_record(cells).expect("a vector grows");
    String::from_utf8_lossy(&out.into_inner().expect("a vector grows")).into_owned()
}

/// Whether it would move a terminal's cursor, or turn the rest of the line around.
pub fn is_active(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A spreadsheet would run a formula, drop the zeros of 007, and turn 1/2 or Mar 3 into a date.
fn as_text(text: &str) -> String {
    let text = text.replace(is_active, " ");
    let word = text.trim();
    let is_formula = word.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠', '\'', '#']);
    // A handle may begin with a digit too, and is safe.
    let is_number = word.starts_with(|first: char| first.is_numeric() || ".($€£".contains(first))
        && !crate::graph::is_handle(word);
    let month = word.trim_end_matches(|last: char| last.is_ascii_digit() || " -/,".contains(last));
    let is_date = month != word
        && (3..=9).contains(&month.len())
        && month.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_truth = word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false");
    if is_formula || is_number || is_date || is_truth { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn text_stays_text() {
        let written = |name: &str| super::rows(&["name"], &[json!({"name": name})]);
        for name in ["007", "1/2", "=1+1", " @x", "＝1", "Mar 3", "TRUE", "1e5", "$5", "'quoted"] {
            assert_eq!(written(name), format!("'{name}\n"));
        }
        for name in ["迷惑", "Spam", "007.example.com", "did:web:a"] {
            assert_eq!(written(name), format!("{name}\n"));
        }
        assert_eq!(super::header(&["a", "b"]), "\u{feff}a,b\n");
    }
}
