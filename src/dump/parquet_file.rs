//! Flat Parquet files of text and times. Every call here blocks.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parquet::{
    basic::{Compression, Encoding, ZstdLevel},
    column::reader::ColumnReader,
    data_type::{ByteArray, ByteArrayType, Int64Type},
    file::{
        metadata::ColumnChunkMetaData,
        properties::{EnabledStatistics, WriterProperties},
        reader::{FileReader, SerializedFileReader},
        serialized_reader::SerializedPageReader,
        writer::SerializedFileWriter,
    },
    schema::parser::parse_message_type,
};

use crate::graph::Micros;

const GROUP_ROWS: usize = 250_000;
/// Lists' descriptions can be long.
const GROUP_BYTES: usize = 32 << 20;
const NULL: i64 = i64::MIN;
const ROWS_AT_ONCE: usize = 1024;
/// What one column of a row group may unpack to: twice what we write in all of them.
const MOST_COLUMN_BYTES: u64 = 2 * GROUP_BYTES as u64;
/// Above the longest that we store, a list's description.
const MOST_VALUE_BYTES: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Text,
    /// Text that is worth a dictionary.
    Repeating,
    Time,
    /// A time or null, for people's queries. It comes last, and we do not read it.
    Extra,
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Text(&'a str),
    Time(Micros),
    Null,
}

impl<'a> Cell<'a> {
    pub fn text(self) -> &'a str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn time(self) -> Micros {
        if let Self::Time(time) = self { time } else { Micros::default() }
    }
}

type Columns = &'static [(&'static str, Column)];

pub struct Writer {
    file: SerializedFileWriter<File>,
    columns: Columns,
    /// For each column, its texts end to end and where each ends; or its times.
    group: Vec<(Vec<u8>, Vec<i64>)>,
    group_bytes: usize,
    pub rows: u64,
}

impl Writer {
    pub fn create(path: &Path, columns: Columns) -> Result<Self> {
        let mut fields = String::new();
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
            .set_statistics_enabled(EnabledStatistics::None);
        for &(name, column) in columns {
            fields += &match column {
                Column::Time => format!("required int64 {name} (TIMESTAMP(MICROS, true));"),
                Column::Extra => format!("optional int64 {name} (TIMESTAMP(MICROS, true));"),
                _ => format!("required binary {name} (STRING);"),
            };
            properties =
                properties.set_column_dictionary_enabled(name.into(), column == Column::Repeating);
        }
        // The first column is sorted, so its bounds let a query skip groups.
        let properties = properties
            .set_column_statistics_enabled(columns[0].0.into(), EnabledStatistics::Chunk)
            .build();
        let schema = Arc::new(parse_message_type(&format!("message rows {{ {fields} }}"))?);
        let file = SerializedFileWriter::new(File::create_new(path)?, schema, properties.into())?;
        Ok(Self {
            file,
            columns,
            group: vec![Default::default(); columns.len()],
            group_bytes: 0,
            rows: 0,
        })
    }

    pub fn push(&mut self, row: &[Cell]) -> Result<()> {
        for (cell, (texts, numbers)) in row.iter().zip(&mut self.group) {
            texts.extend_from_slice(cell.text().as_bytes());
            numbers.push(match cell {
                Cell::Text(_) => texts.len() as i64,
                Cell::Time(time) => time.0,
                Cell::Null => NULL,
            });
            self.group_bytes += cell.text().len();
        }
        self.rows += 1;
        if self.group[0].1.len() == GROUP_ROWS || self.group_bytes >= GROUP_BYTES {
            self.end_group()
        } else {
            Ok(())
        }
    }

    fn end_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for ((_, kind), cells) in self.columns.iter().zip(&mut self.group) {
            let ((texts, numbers), mut column) = (
                std::mem::take(cells),
                group.next_column()?.expect("the schema has these columns"),
            );
            if *kind == Column::Time {
                column.typed::<Int64Type>().write_batch(&numbers, None, None)?;
            } else if *kind == Column::Extra {
                let levels = Vec::from_iter(numbers.iter().map(|&time| i16::from(time != NULL)));
                let times = Vec::from_iter(numbers.into_iter().filter(|&time| time != NULL));
                column.typed::<Int64Type>().write_batch(&times, Some(&levels), None)?;
            } else {
                let (texts, mut start) = (Bytes::from(texts), 0);
                for ends in numbers.chunks(ROWS_AT_ONCE) {
                    let to_value = |&end: &i64| {
                        ByteArray::from(
                            texts.slice(std::mem::replace(&mut start, end as usize)..end as usize),
                        )
                    };
                    column.typed::<ByteArrayType>().write_batch(
                        &Vec::from_iter(ends.iter().map(to_value)),
                        None,
                        None,
                    )?;
                }
            }
            column.close()?;
        }
        self.group_bytes = 0;
        Ok(group.close().map(drop)?)
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.group[0].1.is_empty() {
            self.end_group()?;
        }
        Ok(self.file.into_inner()?.sync_all()?)
    }
}

/// The reader trusts the sizes that a file claims, so each page is first unpacked into nothing.
fn check_size(path: &Path, column: &ColumnChunkMetaData, rows: i64) -> Result<()> {
    const TOO_LARGE: &str = "a column of a row group is over the limit of 64 MiB";
    ensure!(column.compressed_size() as u64 <= MOST_COLUMN_BYTES, TOO_LARGE);
    let is_packed = match column.compression() {
        Compression::ZSTD(_) => true,
        Compression::UNCOMPRESSED => false,
        _ => bail!("it is not compressed as `blocksieve dump` compresses"),
    };
    let packed =
        column.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
    let mut room = MOST_COLUMN_BYTES;
    for page in SerializedPageReader::new(File::open(path)?.into(), &packed, rows as usize, None)? {
        let page = page?;
        // The other encodings can make a value of any length from a few bytes.
        let is_ours = matches!(page.encoding(), Encoding::PLAIN | Encoding::RLE_DICTIONARY);
        ensure!(is_ours, "it is not encoded as `blocksieve dump` encodes");
        let bytes = match is_packed {
            true => io::copy(
                &mut zstd::Decoder::new(&page.buffer()[..])?.take(room + 1),
                &mut io::sink(),
            )?,
            false => page.buffer().len() as u64,
        };
        room = room.checked_sub(bytes).context(TOO_LARGE)?;
    }
    Ok(())
}

pub fn read(
    path: &Path,
    columns: Columns,
    mut visit: impl FnMut(&[Cell]) -> Result<()>,
) -> Result<()> {
    let file = SerializedFileReader::new(File::open(path)?)?;
    let found = file.metadata().file_metadata().schema_descr().columns();
    // Format 1 has no extra columns.
    let columns = &columns[..columns.partition_point(|column| column.1 != Column::Extra)];
    let is_ours = found
        .iter()
        .take(columns.len())
        .map(|column| (column.name(), column.max_def_level()))
        .eq(columns.iter().map(|column| (column.0, 0)));
    ensure!(is_ours, "its columns are not those that `blocksieve dump` writes");
    let mut cells = vec![(Vec::<ByteArray>::new(), Vec::<i64>::new()); columns.len()];
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group)?;
        for column in &group.metadata().columns()[..columns.len()] {
            check_size(path, column, group.metadata().num_rows())?;
        }
        let mut readers = (0..columns.len())
            .map(|at| group.get_column_reader(at))
            .collect::<Result<Vec<_>, _>>()?;
        loop {
            let mut counts = Vec::new();
            for (reader, (texts, times)) in readers.iter_mut().zip(&mut cells) {
                texts.clear();
                times.clear();
                counts.push(match reader {
                    ColumnReader::ByteArrayColumnReader(reader) => {
                        reader.read_records(ROWS_AT_ONCE, None, None, texts)?.0
                    }
                    ColumnReader::Int64ColumnReader(reader) => {
                        reader.read_records(ROWS_AT_ONCE, None, None, times)?.0
                    }
                    _ => bail!("a column is neither text nor a time"),
                });
            }
            ensure!(counts.iter().all(|&count| count == counts[0]), "its columns differ in length");
            let mut row = Vec::with_capacity(columns.len());
            for at in 0..counts[0] {
                row.clear();
                for (texts, times) in &cells {
                    row.push(match texts.get(at) {
                        Some(text) if text.len() > MOST_VALUE_BYTES => {
                            bail!("a value is over the limit of 8 KiB")
                        }
                        Some(text) => Cell::Text(text.as_utf8()?),
                        None => Cell::Time(Micros(times[at])),
                    });
                }
                visit(&row)?;
            }
            if counts[0] == 0 {
                break;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_file_of_long_values_is_refused() {
        for (values, length, limit) in [(20, 4 << 20, "64 MiB"), (1, 9000, "8 KiB")] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let schema = parse_message_type("message m { required binary did (STRING); }").unwrap();
            let properties = WriterProperties::builder()
                .set_compression(Compression::ZSTD(ZstdLevel::default()))
                .set_statistics_enabled(EnabledStatistics::None)
                .set_dictionary_enabled(false);
            let mut writer =
                SerializedFileWriter::new(file.as_file(), schema.into(), properties.build().into())
                    .unwrap();
            let mut group = writer.next_row_group().unwrap();
            let mut column = group.next_column().unwrap().unwrap();
            let value = ByteArray::from(vec![b'a'; length]);
            column.typed::<ByteArrayType>().write_batch(&vec![value; values], None, None).unwrap();
            column.close().unwrap();
            group.close().unwrap();
            writer.close().unwrap();
            assert!(file.as_file().metadata().unwrap().len() < 40_000);
            let error = read(file.path(), &[("did", Column::Text)], |_| Ok(())).unwrap_err();
            assert!(format!("{error:#}").contains(limit), "{error:#}");
        }
    }
}
