//! Markdown tables on standard output, and a chart of the ratios that they contain.

use std::{collections::BTreeMap, fmt::Write, path::PathBuf, time::Instant};

/// Where results and the loaded stores are kept between benchmarks.
pub fn folder() -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("bench");
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

pub fn table(title: &str, columns: &[&str]) {
    println!("\n**{title}**\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

macro_rules! row {
    ($($format:tt)*) => { println!("| {} |", format_args!($($format)*)) };
}
pub(crate) use row;

/// With thousands separators, to three significant digits or so.
pub fn count(value: f64) -> indicatif::HumanCount {
    let unit = 10f64.powi((value.log10().floor() as i32 - 2).max(0));
    indicatif::HumanCount(((value / unit).round() * unit) as u64)
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// The median of some ratios and their range, in words.
pub fn spread(mut ratios: Vec<f64>) -> String {
    ratios.sort_by(f64::total_cmp);
    let (least, most) = (ratios[0], ratios[ratios.len() - 1]);
    format!("{:.2} ({least:.2} to {most:.2})", median(ratios))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A field of `/proc/PID/status`, such as `VmHWM`, in bytes.
pub fn memory(process: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next());
    value.map_or(0.0, |kibibytes| kibibytes.parse::<f64>().unwrap() * 1024.0)
}

fn ratios() -> BTreeMap<String, f64> {
    serde_json::from_slice(&std::fs::read(folder().join("ratios.json")).unwrap_or(b"{}".into()))
        .unwrap()
}

/// Keeps for the chart how many times better we did than a peer, and returns that.
pub fn ratio(name: &str, times: f64) -> f64 {
    let mut ratios = ratios();
    ratios.insert(name.into(), times);
    std::fs::write(folder().join("ratios.json"), serde_json::to_string(&ratios).unwrap()).unwrap();
    times
}

/// Bars on a logarithmic scale, from the line at which we and the peer are level.
pub fn chart(path: &str) {
    const LEVEL: f64 = 470.0;
    const PER_DOUBLING: f64 = 36.0;
    let mut ratios: Vec<_> = ratios().into_iter().collect();
    ratios.sort_by(|a, b| b.1.total_cmp(&a.1));
    let height = 60 + 26 * ratios.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="16" y="26" font-weight="bold">How many times better than the peer, in the same run (log scale)</text>
<line x1="{LEVEL}" x2="{LEVEL}" y1="40" y2="{}" stroke="#888"/>
"##,
        height - 10
    );
    for (index, (name, times)) in ratios.iter().enumerate() {
        let (y, length) = (46 + 26 * index, times.log2() * PER_DOUBLING);
        let (x, colour) =
            if length < 0.0 { (LEVEL + length, "#c2410c") } else { (LEVEL, "#2563eb") };
        let (text_y, label_x, width) = (y + 14, LEVEL + length.max(0.0) + 6.0, length.abs());
        let decimals = if *times < 10.0 { 2 } else { 0 };
        let _ = writeln!(
            svg,
            r#"<text x="16" y="{text_y}">{name}</text><rect x="{x:.0}" y="{y}" width="{width:.0}" height="18" fill="{colour}"/><text x="{label_x:.0}" y="{text_y}">{times:.decimals$}×</text>"#
        );
    }
    std::fs::write(path, svg + "</svg>\n").unwrap();
}
