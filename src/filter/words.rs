//! A filter's memory: zeroed, page-aligned, resident only once touched, and on huge pages where
//! the system has them, which saves a page-table walk on nearly every probe.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use memmap2::{MmapMut, MmapRaw};

const HUGE_PAGE_BYTES: usize = 2 << 20;
const COPY_WORDS: usize = 8192;

fn map(words: usize) -> MmapMut {
    let bytes = (words * 8).max(8);
    let is_large = bytes >= HUGE_PAGE_BYTES / 2;
    let bytes = if is_large { bytes.next_multiple_of(HUGE_PAGE_BYTES) } else { bytes };
    let map = MmapMut::map_anon(bytes).expect("out of memory for a filter");
    #[cfg(target_os = "linux")]
    if is_large {
        // Only advice: without it the filter is slower, not wrong.
        let _ = map.advise(memmap2::Advice::HugePage);
    }
    map
}

/// Words that one owner fills and many then read.
pub struct Words {
    map: MmapMut,
    len: usize,
}

impl Words {
    pub fn zeroed(len: usize) -> Self {
        Self { map: map(len), len }
    }

    /// Sets the length. New words are zero unless an earlier, greater length exposed them.
    pub fn resize(&mut self, len: usize) {
        if len * 8 > self.map.len() {
            let mut larger = map(len * 2);
            larger[..self.map.len()].copy_from_slice(&self.map);
            self.map = larger;
        }
        self.len = len;
    }

    #[inline]
    pub fn get(&self) -> &[u64] {
        bytemuck::cast_slice(&self.map[..self.len * 8])
    }

    #[inline]
    pub fn get_mut(&mut self) -> &mut [u64] {
        bytemuck::cast_slice_mut(&mut self.map[..self.len * 8])
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        write_words(self.get().iter().copied(), out)
    }

    /// Reads what either `write_to` wrote, refusing a length that `limit` bytes could not hold.
    pub fn read_from(input: &mut impl Read, limit: u64) -> io::Result<Self> {
        let len = read_word(input)?;
        if len > limit / 8 {
            return Err(invalid("a filter is longer than its file"));
        }
        let mut words = Self::zeroed(len as usize);
        for chunk in words.get_mut().chunks_mut(COPY_WORDS) {
            input.read_exact(bytemuck::cast_slice_mut(chunk))?;
            chunk.iter_mut().for_each(|word| *word = u64::from_le(*word));
        }
        Ok(words)
    }

    pub fn share(self) -> AtomicWords {
        AtomicWords { map: self.map.into(), len: self.len }
    }
}

/// Words that many threads read and write at once.
pub struct AtomicWords {
    map: MmapRaw,
    len: usize,
}

impl AtomicWords {
    #[inline]
    pub fn get(&self) -> &[AtomicU64] {
        // SAFETY: the private mapping is page-aligned, initialised, at least `len` words long and
        // lives as long as `self`. It is reached only through this slice of atomics.
        unsafe { std::slice::from_raw_parts(self.map.as_mut_ptr().cast(), self.len) }
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        write_words(self.get().iter().map(|word| word.load(Relaxed)), out)
    }
}

fn write_words(
    mut words: impl ExactSizeIterator<Item = u64>,
    out: &mut impl Write,
) -> io::Result<()> {
    out.write_all(&(words.len() as u64).to_le_bytes())?;
    let mut buffer = Vec::with_capacity(COPY_WORDS);
    while words.len() > 0 {
        buffer.clear();
        buffer.extend(words.by_ref().take(COPY_WORDS).map(u64::to_le));
        out.write_all(bytemuck::cast_slice(&buffer))?;
    }
    Ok(())
}

pub fn read_word(input: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

pub fn invalid(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
